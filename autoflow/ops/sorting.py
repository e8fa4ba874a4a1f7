"""Sorting, order statistics and searching. Every sort is stable, and NaN is the largest value."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import dtypes, sizes
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.sizes import axis_of, derived, known
from autoflow.core.spec import Spec, dense, result_type
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes
from autoflow.kernels.lanes import FLOAT32, INT32, INT64, Lanes
from autoflow.ops.arithmetic import lerp, where
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.elementwise import Operand, elementwise
from autoflow.ops.gathering import zeros_view
from autoflow.ops.host import numpy_op
from autoflow.ops.logic import require
from autoflow.ops.reductions import Extremes
from autoflow.ops.scattering import gathered, scattered

_HALF_WORD = 1 << 32


def _keyed(name: str, x: Spec) -> tuple[Sequence[DType], DType]:
    return [dtypes.computed_as(x.dtype)], dtypes.int64


@elementwise(typing=_keyed, cost=6)
def _key(x: Lanes) -> Lanes:
    """An integer that sorts as the value does, and fits 32 bits if the value does."""
    if not x.is_float:
        return x.to(INT64)
    bits = x.view(INT32 if x.dtype == FLOAT32 else INT64)
    highest = lanes.highest(bits.dtype)
    return lanes.where(lanes.isnan(x), highest, lanes.where(bits < 0, -(bits & highest), bits)).to(INT64)


def _infer_lowest(keys: Spec, *, count: int, packed: bool) -> Spec:
    if known(count, keys.shape[-1]) and not 0 <= count <= keys.shape[-1]:
        raise RuntimeError(f"topk: cannot choose {count} of {keys.shape[-1]} elements")
    return dense((*keys.shape[:-1], count), dtypes.int64)


def _lowest_keys(keys: np.ndarray, *, count: int, packed: bool) -> np.ndarray:
    """The lowest `packed` keys in order, or the positions of any others."""
    if not packed:
        return np.argsort(keys, kind="stable")[..., :count]
    if keys.shape[-1] > max(256, 2 * count):
        keys = np.partition(keys, count - 1)[..., :count]
    return np.sort(keys)[..., :count]


_lowest = numpy_op("sort", _infer_lowest, _lowest_keys)


@composite(differentiable=False)
def _order(x: Tensor, *, axis: int, count: int, descending: bool) -> Tensor:
    keys, size = _key(x.detach().transpose(axis, -1)), x.shape[axis]
    keys = ~keys if descending else keys
    # With its position in its low half, each key is distinct, so NumPy's vectorised but unstable sort will do.
    if x.dtype.itemsize < 8 and not (known(size) and size > _HALF_WORD):
        order = apply(_lowest, (keys * _HALF_WORD + positions(size),), (count, True)) & (_HALF_WORD - 1)
    else:
        order = apply(_lowest, (keys,), (count, False))
    return order.transpose(axis, -1).contiguous()


def _sorted_gradient(g: Sequence[Tensor], x_spec: Spec, out: Sequence[Tensor], axis: int) -> Tensor:
    return scattered(zeros_view(g[0], x_spec.shape), out[1], g[0], axis, "sum")


@composite(_sorted_gradient)
def _sort(x: Tensor, *, axis: int, count: int, descending: bool) -> tuple[Tensor, Tensor]:
    order = apply(_order, (x,), (axis, count, descending))
    return gathered(x, order, axis), order


def _first(op: str, x: Tensor, dim: int, count: int | None, descending: bool) -> Extremes:
    if not x.ndim:
        return Extremes(*(part.reshape(()) for part in _first(op, x.reshape(1), dim, count, descending)))
    axis = axis_of(op, dim, x.ndim)
    return Extremes(*apply(_sort, (x,), (axis, x.shape[axis] if count is None else count, bool(descending))))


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
    found = Extremes(gathered(input, indices, axis), indices)
    return found if keepdim else Extremes(*(part.squeeze(axis) for part in found))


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
