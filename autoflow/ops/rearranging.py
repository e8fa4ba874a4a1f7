"""Flips, rolls and repeats, and the shorthands for stacking and splitting."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import arrays, dtypes, sizes
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, Size, as_shape, axes_of, axis_of, derived, known, replaced
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops import gathering, views
from autoflow.ops.creation import positions
from autoflow.ops.joining import cat, split, stack
from autoflow.ops.remembering import remembered


@composite(lambda g, axes: flip(g, axes))
def _flip(x: Tensor, *, axes: Shape) -> Tensor:
    for axis in axes:
        x = gathering.take(x, (x.shape[axis] - 1) - positions(x.shape[axis]), axis)
    return x


@remembered
def _flipped_axes(rank: int, *dims: int) -> Shape:
    return axes_of("flip", dims, rank) if dims else ()


def flip(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A copy with some dimensions reversed."""
    return apply(_flip, (input,), (_flipped_axes(input._spec.ndim, *as_shape(order if dims is None else (dims,))),))


def flipud(input: Tensor) -> Tensor:
    """A copy with the first dimension reversed."""
    return flip(input, 0)


def fliplr(input: Tensor) -> Tensor:
    """A copy with the second dimension reversed."""
    return flip(input, 1)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of two dimensions towards the second."""
    if len(axes_of("rot90", tuple(dims), input.ndim)) != 2:
        raise RuntimeError(f"rot90: expected two dimensions to turn, got {dims}")
    flipped = flip(input, [[], [dims[1]], list(dims), [dims[0]]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


@composite(lambda g, shifts, axes: roll(g, [-shift for shift in shifts], axes))
def _roll(x: Tensor, *, shifts: Shape, axes: Shape) -> Tensor:
    for shift, axis in zip(shifts, axes, strict=True):
        wrapped = derived(lambda n, size: n % (size or 1), shift, x.shape[axis])
        kept = x.shape[axis] - wrapped
        x = cat([views.sliced(x, axis, kept, wrapped), views.sliced(x, axis, 0, kept)], axis).reshape(x.shape)
    return x


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy shifted along some dimensions, or along the flattened tensor. What leaves one end enters at the other."""
    if dims is None or not input.ndim:
        return roll(input.reshape(-1), shifts, 0).reshape(input.shape)
    steps, axes = as_shape((shifts,)), tuple(axis_of("roll", dim, input.ndim) for dim in as_shape((dims,)))
    if len(steps) != len(axes):
        raise RuntimeError(f"roll: the shifts {shifts} do not match the dimensions {dims}: give one for each")
    return apply(_roll, (input,), (steps, axes))


def _paired(first: Sequence[int], second: Sequence[int]) -> Shape:
    return tuple(itertools.chain.from_iterable(zip(first, second, strict=True)))


def _require_counts(op: str, counts: Shape) -> None:
    if any(known(count) and count < 0 for count in counts):
        raise RuntimeError(f"{op}: cannot repeat a negative number of times: {counts}")


def _repeat_gradient(g: Tensor, x_spec: Spec, counts: Shape) -> Tensor:
    shape = (1,) * (len(counts) - x_spec.ndim) + tuple(x_spec.shape)
    return g.reshape(_paired(counts, shape)).sum(tuple(range(0, 2 * len(counts), 2))).reshape(x_spec.shape)


@composite(_repeat_gradient)
def _repeat(x: Tensor, *, counts: Shape) -> Tensor:
    _require_counts("repeat", counts)
    if len(counts) < x.ndim:
        raise RuntimeError(
            f"repeat: {counts} are too few for {tuple(x.shape)}: give one count per dimension, or tile()"
        )
    shape = (1,) * (len(counts) - x.ndim) + tuple(x.shape)
    copies = x.reshape(_paired([1] * len(shape), shape)).expand(_paired(counts, shape))
    return copies.contiguous().reshape(tuple(map(operator.mul, counts, shape)))


def repeat(self: Tensor, *repeats: Any) -> Tensor:
    """Copies of the whole tensor side by side, as many as given along each dimension."""
    return apply(_repeat, (self,), (as_shape(repeats),))


def tile(input: Tensor, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, with counts of 1 for any leading dimensions that have none."""
    repeats = as_shape(counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along a dimension, or each element, several times in a row. A tensor gives each its own count."""
    if repeats is None:
        input, repeats = positions(input.numel()), input
    x = input.reshape(-1) if dim is None else input
    axis = axis_of("repeat_interleave", dim or 0, x.ndim)
    size = x.size(axis)
    if isinstance(repeats, Tensor):
        counts = arrays.peek(repeats)
        if repeats.dtype.kind != dtypes.Kind.INTEGER or counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
            raise RuntimeError(f"repeat_interleave: expected 1 or {size} counts, none negative, got {counts!r:.80}")
        result = gathering.take(x, arrays.copy_of(np.arange(size).repeat(counts)), axis)
    else:
        count = sizes.as_size(repeats)
        _require_counts("repeat_interleave", (count,))
        copies = x.unsqueeze(axis + 1).expand(replaced(x.shape, axis, size, count))
        result = copies._copy_in_order(tuple(range(copies.ndim))).flatten(axis, axis + 1)
    if output_size is not None and output_size != result.shape[axis]:
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but there are {result.shape[axis]}")
    return result


def ravel(input: Tensor) -> Tensor:
    """The elements as one contiguous vector."""
    return input.contiguous().reshape(-1)


def _listed(tensors: Sequence[Any]) -> Sequence[Tensor]:
    """The tensors of a call like `f(a, b)` or `f([a, b])`."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def _each(function: Callable[[Tensor], Tensor], tensors: Sequence[Any]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return function(tensors[0])
    return tuple(map(function, _listed(tensors)))


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, as a vector if it was 0-d."""
    return _each(lambda x: x if x.ndim else x.reshape(1), tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, as one row if it had fewer than two dimensions."""
    return _each(lambda x: x if x.ndim > 1 else atleast_1d(x).unsqueeze(0), tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, as a matrix with a depth of 1 if it had fewer than three dimensions."""
    return _each(lambda x: x if x.ndim > 2 else atleast_2d(x).unsqueeze(-1), tensors)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, or vectors along their only one."""
    pieces = atleast_1d(tensors)
    return cat(pieces, int(any(piece.ndim > 1 for piece in pieces)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, with vectors as rows."""
    return cat(atleast_2d(tensors))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    return cat(atleast_3d(tensors), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, with vectors as columns."""
    return cat([x if x.ndim > 1 else x.unsqueeze(1) for x in atleast_1d(tensors)], 1)


def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of a number of nearly equal pieces along a dimension, or of the pieces between some positions."""
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    axis = axis_of("tensor_split", dim, input.ndim)
    if isinstance(cuts, Sequence):
        return tuple(input[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.pairwise([0, *cuts, None]))
    if cuts < 1:
        raise RuntimeError(f"tensor_split: cannot cut into {cuts} pieces")
    return split(input, [(input.size(axis) + cuts - 1 - piece) // cuts for piece in range(cuts)], axis)


def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or along a vector's only one. A number of pieces must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. A number of pieces must be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0)


def _split_evenly(op: str, x: Tensor, cuts: Any, axis: int) -> tuple[Tensor, ...]:
    if isinstance(cuts, int) and cuts > 0 and x.size(axis) % cuts != 0:
        raise RuntimeError(f"{op}: dimension {axis} of {tuple(x.shape)} has no {cuts} equal pieces: use tensor_split()")
    return tensor_split(x, cuts, axis)


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    return Size(sizes.broadcast("broadcast_shapes", *(as_shape((shape,)) for shape in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all of the shape that they broadcast to."""
    shape = sizes.broadcast("broadcast_tensors", *(x.shape for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views that spread each vector along a dimension of its own. "xy" exchanges the first two; "ij" does not."""
    vectors = atleast_1d(_listed(tensors))
    if indexing not in (None, "ij", "xy") or any(vector.ndim > 1 for vector in vectors):
        shapes = [tuple(vector.shape) for vector in vectors]
        raise RuntimeError(f"meshgrid: expected vectors and indexing 'ij' or 'xy', got {shapes} and {indexing!r}")
    ones = [1] * len(vectors)
    grids = broadcast_tensors(*(x.reshape(replaced(ones, axis, *x.shape)) for axis, x in enumerate(vectors)))
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every combination of one element from each vector, as rows."""
    grids = meshgrid(*tensors)
    return grids[0] if len(grids) == 1 else stack(grids, -1).reshape(math.prod(grids[0].shape), len(grids))


row_stack = vstack

MEMBERS = {"repeat": repeat}

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "broadcast_tensors", "cartesian_prod", "column_stack",
    "dstack", "flip", "fliplr", "flipud", "hsplit", "hstack", "meshgrid", "ravel", "repeat_interleave", "roll", "rot90",
    "row_stack", "tensor_split", "tile", "vsplit", "vstack",
]  # fmt: skip
