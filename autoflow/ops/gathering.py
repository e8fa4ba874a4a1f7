"""Gathers and scatters along one axis, by indices that have been checked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from autoflow.autograd.batching import Batch
from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.core.op import Op
from autoflow.core.sizes import replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions

SAME_SIZE = {1: dtypes.uint8, 2: dtypes.int16, 4: dtypes.float32, 8: dtypes.float64}
"""Moving elements needs only their size, so these kernels serve every dtype."""
_MOST_BANDS, _BAND_COST = 32, 32
"""Threads share a `put` by bands of its target. Each reads every index, which costs as much as so many elements."""


def _even_stride(view: View, axes: range) -> int | None:
    """The stride that walks some axes as if they were one, if there is one."""
    pairs = [(view.shape[axis], view.strides[axis]) for axis in axes if view.shape[axis] > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(pairs)):
        return None
    return pairs[-1][1] if pairs else 1


def _around(view: View, axis: int) -> tuple[int, ...] | None:
    """The strides before, along and after an axis, if the view can be seen as three-dimensional."""
    outer, inner = _even_stride(view, range(axis)), _even_stride(view, range(axis + 1, len(view.shape)))
    return None if outer is None or inner is None else (outer, view.strides[axis], inner)


def _infer_take(x: Spec, indices: Spec, *, axis: int) -> Spec:
    return dense(replaced(x.shape, axis, indices.shape[0]), x.dtype)


def _lower_take(builder: ir.Builder, out: View, x: View, indices: View, *, axis: int) -> None:
    strides = _around(x, axis)
    if strides is None or (strides[-1] > 1 and out.numel >= x.numel):  # one blocked copy beats many scattered reads
        x = builder.dense(x)
    items, inner = math.prod(out.shape[: axis + 1]), math.prod(out.shape[axis + 1 :])
    arguments: tuple[ir.Argument, ...] = (x, builder.dense(indices), indices.numel, inner, *(_around(x, axis) or ()))
    builder.launch("indexing.take", SAME_SIZE[x.dtype.itemsize], items, items * (2 + inner / 4), [out], *arguments)


def _lower_put_into(builder: ir.Builder, x: View, indices: View, values: View, *, axis: int, adds: bool) -> None:
    dtype = dtypes.computed_as(x.dtype) if adds else x.dtype
    dtype = dtypes.int64 if adds and dtype is dtypes.bool else dtype
    target = x
    if dtype is not x.dtype or not _around(x, axis):
        target = builder.temporary(x.shape, dtype)
        builder.copy(target, x)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if values.numel:
        bands = max(1, min(inner // _BAND_COST, _MOST_BANDS // outer))
        arguments: tuple[ir.Argument, ...] = (
            builder.dense(values, dtype=dtype), builder.dense(indices), indices.numel, inner,
            bands, -(-x.shape[axis] // bands), adds, *(_around(target, axis) or ()),
        )  # fmt: skip
        kernel_dtype = dtype if adds else SAME_SIZE[dtype.itemsize]
        builder.launch("indexing.put", kernel_dtype, outer * bands, values.numel / 2, [target], *arguments)
    if target is not x:
        builder.copy(x, target)


def _infer_put_into(x: Spec, indices: Spec, values: Spec, *, axis: int, adds: bool) -> tuple[()]:
    return ()


def _infer_put(x: Spec, indices: Spec, values: Spec, *, axis: int, adds: bool) -> Spec:
    return dense(x.shape, x.dtype)


def _lower_put(builder: ir.Builder, out: View, x: View, *operands: View, **settings: Any) -> None:
    builder.copy(out, x)
    _lower_put_into(builder, out, *operands, **settings)


def _values_gradient(g: Tensor, indices: Tensor, axis: int, adds: bool) -> Tensor:
    taken = take(g, indices, axis)
    if adds:
        return taken
    turns = positions(indices.shape[0])
    last = take(put(turns.new_zeros(g.shape[axis]), indices, turns, 0), indices, 0) == turns
    return where(last.reshape(replaced([1] * g.ndim, axis, indices.shape[0])), taken, 0.0)


def _target_gradient(g: Tensor, indices: Tensor, values_spec: Spec, axis: int, adds: bool) -> Tensor:
    return g if adds else put(g, indices, zeros_view(g, values_spec.shape), axis)


def _joined(batch: Batch, x: Tensor, axis: int) -> Tensor:
    """Every sample's `x`, one after another along an axis."""
    return batch.stacked(x).movedim(0, axis).flatten(axis, axis + 1)


def _parted(batch: Batch, joined: Tensor, axis: int) -> Tensor:
    return joined.unflatten(axis, (batch.size, batch.call.outputs[0].shape[axis])).movedim(axis, 0)


def _into_joined(batch: Batch, indices: Tensor, length: int) -> Tensor:
    return (batch.stacked(indices) + positions(batch.size).unsqueeze(1) * length).flatten()


def _batch_take(batch: Batch, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if not batch.maps(indices):
        return take(batch.stacked(x), indices, axis + 1)
    if not batch.maps(x):
        return _parted(batch, take(x, batch.stacked(indices).flatten(), axis), axis)
    return _parted(batch, take(_joined(batch, x, axis), _into_joined(batch, indices, x.shape[axis]), axis), axis)


def _batch_put(batch: Batch, x: Tensor, indices: Tensor, values: Tensor, *, axis: int, adds: bool) -> Tensor:
    if not batch.maps(indices):
        return put(batch.stacked(x), indices, batch.stacked(values), axis + 1, adds=adds)
    places = _into_joined(batch, indices, x.shape[axis])
    return _parted(batch, put(_joined(batch, x, axis), places, _joined(batch, values, axis), axis, adds=adds), axis)


_take = Op(
    "take",
    _infer_take,
    _lower_take,
    (lambda g, indices, x_spec, axis: added(g, indices, axis, x_spec.shape), None),
    batch=_batch_take,
)
_put = Op("put", _infer_put, _lower_put, (_target_gradient, None, _values_gradient), batch=_batch_put)
_put_into = Op("put_", _infer_put_into, _lower_put_into, writes=[0])


def zeros_view(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_zeros(()).expand(shape)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The slices of `x` at a vector of int64 indices, which the caller has checked."""
    return apply(_take, (x, indices), (axis,))


def put(x: Tensor, indices: Tensor, values: Tensor, axis: int, *, adds: bool = False) -> Tensor:
    """`x` with `values`, shaped and typed as `take` would give them, at checked indices. The last write wins."""
    return apply(_put, (x, indices, values), (axis, adds))


def added(values: Tensor, indices: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    """Zeros of a shape, with `values` added at checked indices: the transpose of `take`."""
    return put(zeros_view(values, shape), indices, values, axis, adds=True)


def put_into(x: Tensor, indices: Tensor, values: Tensor, axis: int, *, adds: bool = False) -> None:
    """`put`, in place and without history. `values` must not overlap `x`."""
    apply(_put_into, (x, indices, values), (axis, adds))
