"""TensorFlow's ops that make, describe and rearrange arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import as_operand
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import axis_of, derived, differ, known, replaced
from autoflow.core.tensor import Tensor
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow.schema import Sizes
from autoflow.graph.tensorflow.table import Ints, Pairs, op_type, require
from autoflow.nn import functional
from autoflow.ops import checks, gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions, tensor
from autoflow.ops.joining import cat, stack
from autoflow.ops.views import sliced
from autoflow.ops.windows import read_at


@op_type("NoOp", "->")
def _no_op() -> None:
    return None


@op_type("Identity", "T -> T", moves=True)
@op_type("StopGradient", "T -> T", moves=True, differentiable=False)
def _identity(x: Tensor) -> Tensor:
    return x


@op_type("IdentityN", "T[] -> T[]")
def _identity_n(inputs: list[Tensor]) -> list[Tensor]:
    return inputs


@op_type("PlaceholderWithDefault", "dtype -> dtype")
def _default(x: Tensor, *, shape: Sizes) -> Tensor:
    if shape.shape is not None and ranked(x._spec):
        declared = [actual if size is None else size for size, actual in zip(shape.shape, x.shape, strict=False)]
        fits = len(shape.shape) == x.ndim and not differ(declared, x.shape)
        require(fits, f"a default of {x.shape} does not have the shape {shape.shape}")
    return x


def _numbers(sizes: Sequence[int]) -> Tensor:
    if known(*sizes):
        return tensor(list(sizes), dtypes.int64)
    return stack([as_operand(size, "Shape").to(dtypes.int64) for size in sizes])


@op_type("Shape", "T -> out_type", reads_values=False)
def _shape(x: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return _numbers(x.shape)


@op_type("ShapeN", "T*N -> out_type*N", reads_values=False)
def _shape_n(inputs: list[Tensor], *, out_type: DType = dtypes.int32) -> list[Tensor]:
    return [_numbers(x.shape) for x in inputs]


@op_type("Size", "T -> out_type", reads_values=False)
def _size(x: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return _numbers([x.numel()]).reshape(())


@op_type("Rank", "T -> int32", reads_values=False)
def _rank(x: Tensor) -> Tensor:
    return tensor(x.ndim)


@op_type("BroadcastGradientArgs", "T T -> T T")
def _broadcast_gradient_args(first: Ints, second: Ints) -> list[Tensor]:
    """For each of two shapes, the axes to sum over to undo their broadcast."""
    rank = max(len(first), len(second))
    padded = [[1] * (rank - len(shape)) + list(map(operator.index, shape)) for shape in (first, second)]
    return [_numbers([axis for axis, size in enumerate(shape) if size == 1 and first != second]) for shape in padded]


@op_type("ZerosLike", "T -> T", reads_values=False)
def _zeros_like(x: Tensor) -> Tensor:
    return x.new_full(x.shape, b"" if x.dtype is dtypes.string else 0)


@op_type("OnesLike", "T -> T", reads_values=False)
def _ones_like(x: Tensor) -> Tensor:
    return x.new_ones(x.shape)


def _counts(sizes: Ints) -> Ints:
    require(not any(known(size) and size < 0 for size in sizes), f"the sizes {sizes} must not be negative")
    return sizes


@op_type("Fill", "index_type T -> T", moves=True)
def _fill(dims: Ints, value: Tensor) -> Tensor:
    return value.reshape(()).expand(_counts(dims))


@op_type("BroadcastTo", "T Tidx -> T", moves=True)
def _broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(_counts(shape))


def _range_length(start: Any, limit: Any, delta: Any, dtype: DType) -> int:
    require(delta and (limit - start) * delta >= 0, f"steps of {delta} do not lead from {start} to {limit}")
    if not dtype.is_floating_point:
        return len(range(start, limit, delta))
    # In the range's own precision, where 0.3 / 0.1 may be just 3.
    return math.ceil(np.array(limit - start, dtype.numpy) / np.array(delta, dtype.numpy))


@op_type("Range", "Tidx Tidx Tidx -> Tidx")
def _range(start: float, limit: float, delta: float, *, Tidx: DType) -> Tensor:
    steps = positions(derived(_range_length, start, limit, delta, Tidx))
    return (steps.double() if Tidx.is_floating_point else steps) * delta + start


@op_type("OneHot", "TI int32 T T -> T")
def _one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    return where(indices.unsqueeze(-1) == positions(depth), on.reshape(()), off.reshape(())).movedim(-1, axis)


@op_type("MatrixBandPart", "T Tindex Tindex -> T")
def _band_part(x: Tensor, lower: int, upper: int) -> Tensor:
    x = x if lower < 0 else x.triu(-lower)
    return x if upper < 0 else x.tril(upper)


@op_type("Reshape", "T Tshape -> T", moves=True)
def _reshape(x: Tensor, shape: Ints) -> Tensor:
    if ranked(x._spec) and 0 in shape and -1 in shape:  # TensorFlow works out the free size from those that are not 0
        free = math.prod(filter(None, x.shape)) // -math.prod(filter(None, shape))
        shape = replaced(shape, shape.index(-1), free)
    return x.reshape(shape)


@op_type("ExpandDims", "T Tdim -> T", moves=True)
def _expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@op_type("Squeeze", "T -> T", moves=True)
def _squeeze(x: Tensor, *, squeeze_dims: Ints = ()) -> Tensor:
    axes = {axis_of("Squeeze", axis, x.ndim) for axis in squeeze_dims}
    require(not any(x.size(axis) != 1 for axis in axes), f"the sizes of {x.shape} at {squeeze_dims} must be 1")
    axes = axes or {axis for axis, size in enumerate(x.shape) if operator.index(size) == 1}
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


@op_type("Transpose", "T Tperm -> T", moves=True)
def _transpose(x: Tensor, order: Ints) -> Tensor:
    return x.permute(order)


@op_type("Tile", "T Tmultiples -> T", moves=True)
def _tile(x: Tensor, multiples: Ints) -> Tensor:
    require(len(multiples) == x.ndim, f"{x.shape} needs one multiple for each dimension, got {multiples}")
    return x.repeat(multiples)


@op_type("ReverseV2", "T Tidx -> T", moves=True)
def _reverse(x: Tensor, axes: Ints) -> Tensor:
    return x.flip(axes)


@op_type("Pack", "T*N -> T", moves=True)
def _pack(values: list[Tensor], *, axis: int = 0) -> Tensor:
    return stack(values, axis)


@op_type("ConcatV2", "T*N Tidx -> T", moves=True)
def _concat(values: list[Tensor], axis: int) -> Tensor:
    return cat(values, axis)


@op_type("Unpack", "T -> T*num", moves=True)
def _unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    shape = replaced(x.shape, axis_of("Unpack", axis, x.ndim))
    return [piece.reshape(shape) for piece in x.split([1] * num, axis)]


@op_type("Split", "int32 T -> T*num_split", moves=True)
def _split(axis: int, x: Tensor, *, num_split: int) -> Any:
    return x.split([x.size(axis) // num_split] * num_split, axis)


@op_type("SplitV", "T Tlen int32 -> T*num_split", moves=True)
def _split_v(x: Tensor, sizes: Ints, axis: int, *, num_split: int) -> Any:
    require(
        len(sizes) == num_split and sizes.count(-1) <= 1, f"expected {num_split} sizes, at most one -1: got {sizes}"
    )
    return x.split([x.size(axis) - (sum(sizes) + 1) if size == -1 else size for size in sizes], axis)


@op_type("Slice", "T Index Index -> T", moves=True)
def _slice(x: Tensor, begin: Ints, size: Ints) -> Tensor:
    require(len(begin) == len(size) == x.ndim, f"{x.shape} needs a begin and a size for each dimension")
    for axis, (start, length) in enumerate(zip(_counts(begin), size, strict=True)):
        if not (start == 0 and (length == -1 or length == x.shape[axis])):
            x = x.narrow(axis, start, x.shape[axis] - start if length == -1 else length)
    return x


@op_type("StridedSlice", "T Index Index Index -> T", moves=True)
def _strided_slice(
    x: Tensor, begin: Ints, end: Ints, strides: Ints, *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Tensor:  # fmt: skip
    require(len(begin) == len(end) == len(strides) and all(strides), "begin, end and nonzero strides must pair up")
    parts: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        first, last = None if begin_mask >> i & 1 else start, None if end_mask >> i & 1 else stop
        if ellipsis_mask >> i & 1 or new_axis_mask >> i & 1:
            parts.append(... if ellipsis_mask >> i & 1 else None)
        else:
            parts.append(start if shrink_axis_mask >> i & 1 else slice(first, last, step))
    used = [part for part in parts if part is not None and part is not ...]
    axis = 0
    for i, part in enumerate(parts):
        if isinstance(part, slice) and part.step < 0:
            x = x.flip(axis)
            first, last = (None if n is None else -1 - n for n in (part.start, part.stop))
            parts[i] = slice(first, last, -part.step)
        elif part == slice(None, None, 1):
            parts[i] = slice(None)
        axis += x.ndim - len(used) if part is ... else part is not None
    return x[tuple(parts)]


def _checked_paddings(x: Tensor, paddings: Pairs) -> Pairs:
    require(len(paddings) == x.ndim, f"{x.shape} needs a pair of paddings for each dimension, got {paddings}")
    return list(map(_counts, paddings))


def padded(x: Tensor, paddings: Pairs) -> Tensor:
    """`x` among zeros."""
    sides = list(itertools.chain(*reversed(_checked_paddings(x, paddings))))
    return x if all(side == 0 for side in sides) else functional.pad(x, sides)


op_type("Pad", "T Tpaddings -> T")(padded)


@op_type("PadV2", "T Tpaddings T -> T")
def _pad_with(x: Tensor, paddings: Pairs, value: Tensor) -> Tensor:
    return where(padded(x.new_ones(x.shape, dtype=dtypes.bool), paddings), padded(x, paddings), value.reshape(()))


@op_type("MirrorPad", "T Tpaddings -> T")
def _mirror_pad(x: Tensor, paddings: Pairs, *, mode: str) -> Tensor:
    require(mode in ("REFLECT", "SYMMETRIC"), f"the mode {mode!r} is neither REFLECT nor SYMMETRIC")
    edge = int(mode == "SYMMETRIC")
    for axis, (before, after) in enumerate(_checked_paddings(x, paddings)):
        size = x.shape[axis]
        if before or after:
            require(not known(size) or max(before, after) < size + edge, f"cannot mirror {x.shape} by {paddings}")
            places = positions(before + size + after) - before
            x = read_at(x, axis, where(places < 0, -edge - places, places.minimum(2 * size - 2 + edge - places)))
    return x


def _within(op: str, indices: Tensor, size: int) -> Tensor:
    require(indices.dtype.kind == dtypes.Kind.INTEGER, f"the indices are {indices.dtype.name}, not integers")
    return checks.within(indices, 0, size, IndexError, f"{op}: the index {{value}} is not from 0 to {{high}} - 1")


@op_type("GatherV2", "Tparams Tindices Taxis -> Tparams", moves=True)
def _gather_along(x: Tensor, indices: Tensor, axis: int, *, batch_dims: int = 0) -> Tensor:
    axis, batched = axis_of("Gather", axis, x.ndim), batch_dims + indices.ndim * (batch_dims < 0)
    batch, size = x.shape[:batched], x.size(axis)
    fits = 0 <= batched <= axis and not differ(batch, indices.shape[:batched])
    require(fits, f"{x.shape} and indices of {indices.shape} do not share {batch_dims} batch dimensions before {axis}")
    valid, picked = _within("Gather", indices, size), indices.shape[batched:]
    if not batched:
        return gathering.take(x, valid.reshape(valid.numel()), axis).reshape(replaced(x.shape, axis, *picked))
    rest, count = replaced(x.shape, axis)[batched:], math.prod(batch)
    places = valid + (positions(count) * size).reshape((*batch, *[1] * len(picked)))
    rows = _gather(x.movedim(axis, batched).reshape((count * size, *rest)), places)
    return rows.movedim(list(range(batched, indices.ndim)), list(range(axis, axis + len(picked))))


@op_type("Gather", "Tparams Tindices -> Tparams", moves=True)
def _gather(x: Tensor, indices: Tensor) -> Tensor:
    return _gather_along(x, indices, 0)


def _rows(op: str, indices: Tensor, shape: Ints, policy: str) -> tuple[Tensor, Ints]:
    """Index vectors as positions along the merged leading dimensions of a shape, and that merged shape."""
    require(policy in ("", "DEFAULT", "ERROR"), f"bad_indices_policy={policy!r} is not supported: bad indices raise")
    depth = operator.index(indices.size(-1))
    require(depth <= len(shape), f"indices of {indices.shape} are too long for {tuple(shape)}")
    places = indices.new_zeros(indices.shape[:-1], dtype=dtypes.int64)
    for axis, size in enumerate(shape[:depth]):
        places = places * size + _within(op, indices[..., axis], size)
    return places, (math.prod(shape[:depth]), *shape[depth:])


@op_type("GatherNd", "Tparams Tindices -> Tparams", moves=True)
def _gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    places, merged = _rows("GatherNd", indices, x.shape, bad_indices_policy)
    return _gather(x.reshape(merged), places)


def _summed_into(shape: Ints, places: Tensor, values: Tensor) -> Tensor:
    """Zeros of a shape, with values added at checked positions along the first dimension."""
    fits = not differ(values.shape, (*places.shape, *shape[1:]))
    require(fits, f"values of {values.shape} do not fill {places.shape} rows of {tuple(shape[1:])}")
    rows = values.reshape((places.numel(), *shape[1:]))
    return gathering.put(gathering.zeros_view(values, shape), places.reshape(places.numel()), rows, 0, adds=True)


@op_type("ScatterNd", "Tindices T Tindices -> T")
def _scatter_nd(indices: Tensor, updates: Tensor, shape: Ints, *, bad_indices_policy: str = "") -> Tensor:
    places, merged = _rows("ScatterNd", indices, _counts(shape), bad_indices_policy)
    return _summed_into(merged, places, updates).reshape(shape)


@op_type("UnsortedSegmentSum", "T Tindices Tnumsegments -> T")
def _segment_sum(data: Tensor, segments: Tensor, count: int) -> Tensor:
    """A negative segment drops its row: into a spare one at the front."""
    rows, is_dropped = derived(max, count, 1), segments < 0
    places = where(is_dropped, 0, _within("UnsortedSegmentSum", where(is_dropped, 0, segments), rows) + 1)
    return sliced(_summed_into((rows + 1, *data.shape[segments.ndim :]), places, data), 0, 1, count)
