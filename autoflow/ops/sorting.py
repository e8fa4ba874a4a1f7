"""Sorting, order statistics and searching. Every sort is stable, and NaN is the largest value."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import dtypes, ir, sizes
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, composite
from autoflow.core.sizes import axis_of, derived, known
from autoflow.core.spec import Spec, dense, result_type
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes
from autoflow.kernels.lanes import FLOAT32, INT32, INT64, Lanes
from autoflow.ops.arithmetic import lerp, where
from autoflow.ops.batching import from_the_end
from autoflow.ops.checks import require_floating
from autoflow.ops.elementwise import Operand, elementwise
from autoflow.ops.host import launch_numpy, numpy_op
from autoflow.ops.logic import require
from autoflow.ops.reductions import Extremes
from autoflow.ops.scattering import gather_gradient, gathered

_FEW = 24
"""To choose up to so many, insertion is quicker than a call to NumPy."""
_SHORT = 96
"""In a row of up to so many, comparing every pair in vectors is quicker than either."""


def _keyed(name: str, x: Spec) -> tuple[Sequence[DType], DType]:
    return [dtypes.computed_as(x.dtype)], dtypes.int64


@elementwise(typing=_keyed, cost=6)
def _key(x: Lanes) -> Lanes:
    """An integer that sorts as the value does."""
    if not x.is_float:
        return x.to(INT64)
    bits = x.view(INT32 if x.dtype == FLOAT32 else INT64)
    highest = lanes.highest(bits.dtype)
    return lanes.where(lanes.isnan(x), highest, lanes.where(bits < 0, -(bits & highest), bits)).to(INT64)


def _infer_lowest(keys: Spec, *, count: int) -> Spec:
    if known(count, keys.shape[-1]) and not 0 <= count <= keys.shape[-1]:
        raise RuntimeError(f"topk: cannot choose {count} of {keys.shape[-1]} elements")
    return dense((*keys.shape[:-1], count), dtypes.int64)


def _lowest_by_numpy(keys: np.ndarray, *, count: int) -> np.ndarray:
    """With its position in its low bits each key is distinct, so NumPy's vectorised but unstable sort will do."""
    size, low = keys.shape[-1], int(keys.min())
    room = (size - 1).bit_length()
    fits = not (int(keys.max()) - low) >> (63 - room)
    packed = keys - low if fits else keys >> room
    packed <<= room
    packed |= np.arange(size)
    if fits and size > 2 * count:
        packed.partition(count - 1)
        packed = packed[..., :count]
    packed.sort()
    # Keys that differ only in the bits that made room may be out of order, which a stable sort soon mends.
    doubtful = not fits and (np.diff(packed).view(np.uint64).min(-1) < 1 << room)
    packed &= (1 << room) - 1
    if np.any(doubtful):
        order = packed[doubtful]
        mended = np.take_along_axis(keys[doubtful], order, -1).argsort(kind="stable")
        packed[doubtful] = np.take_along_axis(order, mended, -1)
    return packed[..., :count]


def _lower_lowest(builder: ir.Builder, out: ir.View, keys: ir.View, *, count: int) -> None:
    size, rows = keys.shape[-1], count and out.numel // count
    if size <= min(_SHORT, 8 * count):
        time = rows * size**2 / 8
        builder.launch("sorting.ranked", None, rows, time, [out], builder.dense(keys), size, count)
    elif count <= max(_FEW, math.isqrt(size) // 2):
        builder.launch("sorting.lowest", None, rows, rows * (size + count**2), [out], builder.dense(keys), size, count)
    else:
        launch_numpy(builder, _lowest_by_numpy, [out], keys, count=count)


_lowest = Op("sort", _infer_lowest, _lower_lowest, batch=from_the_end)
"""The positions of the lowest int64 keys along the last dimension, in order."""


@composite(differentiable=False)
def _order(x: Tensor, *, axis: int, count: int, descending: bool) -> Tensor:
    keys = _key(x.detach().transpose(axis, -1))
    return apply(_lowest, (~keys if descending else keys,), (count,)).transpose(axis, -1).contiguous()


def _sorted_gradient(g: Sequence[Tensor | None], x_spec: Spec, out_1: Tensor, axis: int) -> list[Tensor | None]:
    return [g[0] if g[0] is None else gather_gradient(g[0], out_1, x_spec, axis)]


@composite(_sorted_gradient)
def _sorted(x: Tensor, *, axis: int, count: int | None, descending: bool) -> tuple[Tensor, Tensor]:
    order = apply(_order, (x,), (axis, x.shape[axis] if count is None else count, descending))
    return gathered(x, order, axis), order


def _first(op: str, x: Tensor, dim: int, count: int | None, descending: bool) -> Extremes:
    if not (rank := x._spec.ndim):
        return Extremes(*(part.reshape(()) for part in _first(op, x.reshape(1), dim, count, descending)))
    return Extremes(*apply(_sorted, (x,), (axis_of(op, dim, rank), count, bool(descending))))


def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Extremes:
    """The `values` in order along a dimension, and the `indices` that they came from. Equal ones keep their order."""
    return _first("sort", input, dim, None, descending)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that would sort a dimension."""
    axis = axis_of("argsort", dim, input.ndim)
    if not input.ndim:
        return input.new_zeros((), dtype=dtypes.int64)
    return apply(_order, (input,), (axis, input.shape[axis], bool(descending)))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extremes:
    """The `k` largest or smallest `values` along a dimension, always in order, and their `indices`."""
    return _first("topk", input, dim, sizes.as_size(k), largest)


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Extremes:
    """The `k`th smallest `values` along a dimension, counting from 1, and their `indices`."""
    axis = axis_of("kthvalue", dim, input.ndim)
    size = input.shape[axis] if input.ndim else 1
    if operator.index(k) < 1 or (known(size) and k > size):
        raise RuntimeError(f"kthvalue: there is no value number {k} among {size}")
    found = _first("kthvalue", input, axis, k, False)
    if not input.ndim:
        return found
    return Extremes(*(part.narrow(axis, -1, 1) if keepdim else part.select(axis, -1) for part in found))


def _require_elements(op: str, x: Tensor, axis: int) -> None:
    if x.shape[axis] == 0:
        raise IndexError(f"{op}: there is nothing to choose from along {axis} of {tuple(x.shape)}")


def found_at(x: Tensor, indices: Tensor, axis: int, keepdim: bool) -> Extremes:
    """The values at one index along an axis for each line, and those indices."""
    found = Extremes(gathered(x, indices, axis), indices)
    return found if keepdim else Extremes(*(part.squeeze(axis) for part in found))


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The median of all elements, or its `values` and `indices` along a dimension. Of two, it is the lower."""
    if dim is None:
        return median(input.reshape(-1), 0).values
    if not input.ndim:
        return sort(input, dim)
    axis = axis_of("median", dim, input.ndim)
    _require_elements("median", input, axis)
    order, middle = argsort(input, axis), derived(lambda size: (size - 1) // 2, input.shape[axis])
    last = order.narrow(axis, -1, 1)
    indices = where(gathered(input.detach(), last, axis).isnan(), last, order.narrow(axis, middle, 1))
    return found_at(input, indices, axis, keepdim)


def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The quantiles `q` along a dimension, or of all elements. A vector `q` gives the result a first dimension.

    Between two values, `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    roundings = {"linear": "floor", "midpoint": "floor", "lower": "floor", "higher": "ceil", "nearest": "round"}
    if interpolation not in roundings:
        raise RuntimeError(f"quantile: unknown interpolation={interpolation!r}: use one of {', '.join(roundings)}")
    require_floating("quantile", input._spec)
    levels, axes = as_operand(q, "quantile").to(input.dtype), sizes.axes_of("quantile", dim, input.ndim)
    ordered = sort(input.movedim(dim, -1) if dim is not None and input.ndim else input.reshape(-1)).values
    _require_elements("quantile", ordered, -1)
    outside = require((levels >= 0) & (levels <= 1), RuntimeError, "quantile: q must lie between 0 and 1")
    ranks = (levels + outside).reshape(-1) * (ordered.shape[-1] - 1)
    below = getattr(ranks.detach(), roundings[interpolation])()
    result = ordered.index_select(-1, below.long())
    if interpolation in ("linear", "midpoint"):
        above = ordered.index_select(-1, ranks.ceil().long())
        result = lerp(result, above, ranks - below if interpolation == "linear" else 0.5)
    result = where(ordered[..., -1:].isnan(), math.nan, result).movedim(-1, 0)
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape) if keepdim or axis not in axes]
    return result.reshape(*levels.shape, *kept)


def _infer_search(boundaries: Spec, values: Spec, *, side: str) -> Spec:
    return dense(values.shape, dtypes.int64)


def _search_rows(boundaries: np.ndarray, values: np.ndarray, *, side: Any) -> np.ndarray:
    found = np.empty(values.shape, np.int64)
    for row in np.ndindex(boundaries.shape[:-1]):
        found[row] = boundaries[row].searchsorted(values[row], side)
    return found


_search = numpy_op("searchsorted", _infer_search, _search_rows)


def searchsorted(
    sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Where each value would go in the sorted last dimension: before equal ones, or with `right` after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side={side!r} with right={right}: give side 'left' or 'right' alone")
    values, batch = as_operand(input, "searchsorted"), sorted_sequence.shape[:-1]
    if not sorted_sequence.ndim or (batch and sizes.differ(batch, values.shape[:-1])):
        shapes = f"{tuple(sorted_sequence.shape)} for {tuple(values.shape)}"
        raise RuntimeError(f"searchsorted: cannot search {shapes}: give one vector, or one for each row of values")
    boundaries = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    dtype = dtypes.computed_as(result_type(boundaries._spec, values._spec))
    found = apply(_search, (boundaries.to(dtype), values.to(dtype)), ("right" if right else side or "left",))
    return found.int() if out_int32 else found


def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of the bucket that each value falls in, between a sorted vector of boundaries."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: expected a vector of boundaries, got {tuple(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


__all__ = ["argsort", "bucketize", "kthvalue", "median", "quantile", "searchsorted", "sort", "topk"]
