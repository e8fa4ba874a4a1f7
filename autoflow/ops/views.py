"""Views: other ways to look at the same memory."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.batching import Batched, is_symbolic
from autoflow.autograd.dispatch import apply, apply_view
from autoflow.core import ir
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, as_shape, as_size, axes_of, axis_of, derived, known, replaced
from autoflow.core.spec import Spec, dense, dense_strides, strided
from autoflow.core.state import settle
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.remembering import remembered


def _from_the_start(x: Spec, *_: Any) -> int:
    return 0


def _reshaped_strides(x: Spec, shape: Shape) -> Shape | None:
    """The strides that give `x`'s elements another shape, if there are any."""
    if x.is_contiguous or not known(*shape):
        return dense_strides(shape)
    runs: list[list[int]] = []  # evenly spaced elements, as [count, stride], innermost first
    for size, stride in reversed([pair for pair in zip(x.shape, x.strides, strict=True) if pair[0] > 1]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size
        else:
            runs.append([size, stride])
    strides, (left, step) = [], runs.pop(0)
    for size in reversed(shape):
        if left == 1 and runs:
            left, step = runs.pop(0)
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(strides))


def _completed(x: Spec, shape: Shape) -> Shape:
    """`shape` with its -1 worked out."""
    free = [axis for axis, size in enumerate(shape) if size == -1]
    wanted, total = [size for size in shape if not size == -1], list(x.shape)  # noqa: SIM201 (an unknown size is kept)
    for size in [size for size in wanted if not known(size) and size in total]:
        wanted.remove(size)
        total.remove(size)
    have, need = math.prod(total), math.prod(wanted)
    wrong = len(free) > 1 or any(known(size) and size < 0 for size in wanted)
    if wrong or (known(have, need) and (not need or have % need if free else have != need)):
        raise RuntimeError(f"reshape: cannot make {shape} of the {x.numel} elements of {tuple(x.shape)}")
    return replaced(shape, free[0], have // need) if free else shape


def _infer_reshape(x: Spec, *, shape: Shape) -> Spec:
    shape = _completed(x, shape)
    return strided(shape, x.dtype, _reshaped_strides(x, shape) or dense_strides(shape))


def _reshape_offset(x: Spec, shape: Shape) -> int | None:
    return None if _reshaped_strides(x, _completed(x, shape)) is None else 0


_reshape = Op(
    "reshape",
    _infer_reshape,
    gradient=lambda g, x_spec: reshape(g, x_spec.shape),
    batch=lambda batch, x, shape: reshape(batch.stacked(x), batch.size, *batch.call.outputs[0].shape),
    offset=_reshape_offset,
)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1. A view if possible, and otherwise a copy."""
    return apply_view(_reshape, input, (as_shape(sizes if shape is None else shape),))


def view(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """The same memory in another shape, in which one size may be -1."""
    result = apply_view(_reshape, input, (as_shape(sizes if size is None else size),))
    if result._data.root is input._data.root or is_symbolic(result):
        return result
    if isinstance(input, Batched):  # vmap chooses the layouts of stacks, as convolutions do below
        return _with_twin(input, result)
    base = input if input._origin is None else input._origin.base
    if base.ndim < 3 or base._spec.is_contiguous:
        raise RuntimeError(
            f"view: {tuple(input.shape)} with strides {input.stride()} cannot be seen as {tuple(result.shape)}: "
            "use reshape()"
        )
    # Convolutions choose the channels-last order themselves, so a program cannot be expected to allow for it.
    assert result._origin is not None
    original, copy = input._data.root, result._origin.base
    if not (original.aliased or original.shared):
        input._spec, input._data = copy._spec, copy._data
        input._data.version = original.version
        return reshape(input, result.shape)
    return _with_twin(input, result)


def _with_twin(original: Tensor, copy: Tensor) -> Tensor:
    """Let a copy stand in for a view, by refusing writes to either."""
    settle()  # a deferred op reads a snapshot of shared memory, which must have its values by then
    for storage, twin in itertools.permutations((original._data.root, copy._data.root)):
        storage.twins, storage.shared = weakref.WeakSet([*storage.twins, twin]), True
    return copy


def _infer_permute(x: Spec, *, order: Shape) -> Spec:
    return strided([x.shape[axis] for axis in order], x.dtype, [x.strides[axis] for axis in order])


def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


_permute = Op(
    "permute",
    _infer_permute,
    gradient=lambda g, order: permute(g, _inverse(order)),
    batch=with_leading_axis,
    offset=_from_the_start,
)


@remembered
def _permutation(rank: int, *dims: int) -> Shape:
    order = tuple(axis_of("permute", dim, rank) for dim in dims)
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {dims} must name each of the {rank} dimensions once")
    return order


def permute(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view with the dimensions in another order."""
    return apply_view(_permute, input, (_permutation(input._spec.ndim, *as_shape(axes if dims is None else dims)),))


@remembered
def _exchanged(rank: int, dim0: int, dim1: int) -> Shape:
    order, first, second = list(range(rank or 1)), axis_of("transpose", dim0, rank), axis_of("transpose", dim1, rank)
    order[first], order[second] = second, first
    return tuple(order[:rank])


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions exchanged."""
    return apply_view(_permute, input, (_exchanged(input._spec.ndim, dim0, dim1),))


def reversed_dimensions(input: Tensor) -> Tensor:
    """A view with the dimensions reversed."""
    return apply_view(_permute, input, (tuple(range(input._spec.ndim))[::-1],))


def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if input._spec.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got {tuple(input.shape)}: use transpose()")
    return reversed_dimensions(input)


@remembered
def _moved(rank: int, source: int | Sequence[int], destination: int | Sequence[int]) -> Shape:
    sources, places = ([axis_of("movedim", dim, rank) for dim in as_shape((dims,))] for dims in (source, destination))
    if not len(sources) == len(places) == len(set(sources)) == len(set(places)):
        raise RuntimeError(f"movedim: cannot move {source} to {destination}: name equally many distinct dimensions")
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return tuple(order[:rank])


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some dimensions moved, and the others in their old order."""
    return apply_view(_permute, input, (_moved(input._spec.ndim, source, destination),))


def in_order(order: Shape, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`function`, which keeps the rank, on the dimensions in an order. A row-major result then lies in that order."""
    if list(order) == sorted(order):
        return function(*operands)
    return permute(function(*(permute(operand, order) for operand in operands)), _inverse(order))


def _infer_expand(x: Spec, *, shape: Shape) -> Spec:
    extra = len(shape) - x.ndim
    old, strides = [1] * extra + list(x.shape), [0] * extra + list(x.strides)
    new = [old[axis] if size == -1 and axis >= extra else size for axis, size in enumerate(shape)]
    changes = any(before != 1 and before != after for before, after in zip(old, new, strict=True))
    if extra < 0 or changes or any(known(size) and size < 0 for size in new):
        raise RuntimeError(f"expand: cannot expand {tuple(x.shape)} to {shape}: only sizes of 1 can grow")
    return strided(new, x.dtype, [0 if before == 1 else stride for before, stride in zip(old, strides, strict=True)])


_expand = Op(
    "expand",
    _infer_expand,
    gradient=lambda g: g,
    batch=lambda batch, x, shape: expand(batch.aligned(x, len(shape)), batch.size, *shape),
    offset=_from_the_start,
)


def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 stays as it is."""
    return apply_view(_expand, input, (as_shape(sizes if size is None else size),))


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view that repeats `input` to fill a shape."""
    return expand(input, size)


def _slice_offset(x: Spec, axis: int, start: int, length: int, step: int) -> int:
    if length and not 0 <= start <= start + (length - 1) * step < x.shape[axis]:
        raise IndexError(f"slice: {length} positions from {start} are not within dimension {axis} of {tuple(x.shape)}")
    return start * x.strides[axis] if length else 0


def _infer_slice(x: Spec, *, axis: int, start: int, length: int, step: int) -> Spec:
    if known(start, length, step, x.shape[axis]):
        _slice_offset(x, axis, start, length, step)
    return strided(replaced(x.shape, axis, length), x.dtype, replaced(x.strides, axis, x.strides[axis] * step))


_slice = Op(
    "slice",
    _infer_slice,
    gradient=lambda g, x_spec, axis, start, step: spread(g, axis, start, step, x_spec.shape[axis]),
    batch=with_leading_axis,
    offset=_slice_offset,
    slides=True,
)


def sliced(input: Tensor, axis: int, start: int, length: int, step: int = 1) -> Tensor:
    return apply_view(_slice, input, (axis, start, length, step))


def _infer_spread(x: Spec, *, axis: int, start: int, step: int, size: int) -> Spec:
    return dense(replaced(x.shape, axis, size), x.dtype, x.fresh().order)


def _lower_spread(
    builder: ir.Builder, out: ir.View, x: ir.View, *, axis: int, start: int, step: int, size: int
) -> None:
    builder.copy(out, 0)
    builder.copy(out.sliced(axis, start, x.shape[axis], step), x)


_spread = Op(
    "spread",
    _infer_spread,
    _lower_spread,
    lambda g, x_spec, axis, start, step: sliced(g, axis, start, x_spec.shape[axis], step),
    batch=with_leading_axis,
)


def spread(input: Tensor, axis: int, start: int, step: int, size: int) -> Tensor:
    """Zeros of `size` along an axis, with `input` in a slice of them: the transpose of slicing."""
    return apply(_spread, (input,), (axis, start, step, size))


def _from_the_front(op: str, position: int, size: int, length: int) -> int:
    start = position + size if position < 0 else position
    if not 0 <= start <= start + length <= size:
        what = f"index {position}" if op == "index" else f"a length of {length} from {position}"
        raise IndexError(f"{op}: {what} is out of range for a dimension of size {size}")
    return start


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions along a dimension."""
    if not input._spec.ndim:
        raise RuntimeError("narrow: a 0-d tensor has no dimension to narrow")
    axis, length = axis_of("narrow", dim, input._spec.ndim), as_size(length)
    first = derived(_from_the_front, "narrow", as_size(start), input._spec.shape[axis], length)
    return sliced(input, axis, first, length)


def _position(x: Spec, axis: int, index: int) -> int:
    return derived(_from_the_front, "index", index, x.shape[axis], 1)


def _infer_select(x: Spec, *, axis: int, index: int) -> Spec:
    if not x.ndim:
        raise IndexError("index: a 0-d tensor cannot be indexed: use item() for its value")
    _position(x, axis, index)
    return strided(replaced(x.shape, axis), x.dtype, replaced(x.strides, axis))


def _select_gradient(g: Tensor, x_spec: Spec, axis: int, index: int) -> Tensor:
    order, start = x_spec.fresh().order, _position(x_spec, axis, index)
    return in_order(order, lambda one: spread(one, order.index(axis), start, 1, x_spec.shape[axis]), unsqueeze(g, axis))


_select = Op(
    "select",
    _infer_select,
    gradient=_select_gradient,
    batch=with_leading_axis,
    offset=lambda x, axis, index: _from_the_front("index", index, x.shape[axis], 1) * x.strides[axis],
    slides=True,
)


def selected(input: Tensor, axis: int, index: int) -> Tensor:
    return apply_view(_select, input, (axis, index))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along a dimension, without that dimension."""
    return apply_view(_select, input, (axis_of("select", dim, input._spec.ndim), as_size(index)))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    shape = [*input._spec.shape]
    shape.insert(axis_of("unsqueeze", dim, len(shape) + 1), 1)
    return apply_view(_reshape, input, (tuple(shape),))


@remembered
def _squeezed(x: Spec, dim: int | Sequence[int] | None) -> Shape:
    axes = () if isinstance(dim, Sequence) and not dim else axes_of("squeeze", dim, x.ndim)
    return tuple(size for axis, size in enumerate(x.shape) if not (size == 1 and axis in axes))


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`."""
    return apply_view(_reshape, input, (_squeezed(input._spec, dim),))


@remembered
def _flattened(x: Spec, start_dim: int, end_dim: int) -> Shape:
    first, last = axis_of("flatten", start_dim, x.ndim), axis_of("flatten", end_dim, x.ndim)
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of dimensions into one."""
    return apply_view(_reshape, input, (_flattened(input._spec, start_dim, end_dim),))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    return reshape(input, replaced(input.shape, axis_of("unflatten", dim, input.ndim), *sizes))


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to another tensor's shape."""
    return reshape(input, other.shape)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` as another tensor's shape."""
    return view(input, other.shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to another tensor's shape."""
    return expand(input, other.shape)


def _infer_detach(x: Spec) -> Spec:
    return x


DETACH = Op("detach", _infer_detach, batch=lambda batch, x: detach(batch.stacked(x)), offset=_from_the_start)


def detach(input: Tensor) -> Tensor:
    """The same memory and version, without history."""
    result = apply_view(DETACH, input, ())
    if not isinstance(result, Proxy):
        result._node = result._origin = None
    return result


swapaxes, swapdims, moveaxis = transpose, transpose, movedim

__all__ = [
    "broadcast_to", "detach", "expand", "expand_as", "flatten", "moveaxis", "movedim", "narrow", "permute",
    "reshape", "reshape_as", "select", "squeeze", "swapaxes", "swapdims", "t", "transpose", "unflatten",
    "unsqueeze", "view", "view_as",
]  # fmt: skip
