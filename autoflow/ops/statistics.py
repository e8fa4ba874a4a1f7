"""Counts, histograms, distinct values, and statistics built on the reductions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from autoflow.autograd.dispatch import as_operand
from autoflow.core import arrays, dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import axis_of, derived
from autoflow.core.tensor import Tensor
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions_along
from autoflow.ops.elementwise import Operand
from autoflow.ops.reductions import Dims, Extremes, mean, std
from autoflow.ops.scattering import gathered
from autoflow.ops.sorting import found_at, searchsorted, sort


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements along some dimensions, or all, are not zero."""
    return (input != 0).sum(dim)


def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return nansum(input, dim, keepdim, dtype=dtype) / (~input.isnan()).sum(dim, keepdim)


def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """The standard deviation and the mean; see `var_mean`."""
    deviation = std(input, dim, unbiased, keepdim, correction=correction)
    return deviation, mean(input, None if isinstance(dim, bool) else dim, keepdim)


class Range(NamedTuple):
    min: Tensor
    max: Tensor


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """The smallest and the largest value along a dimension, or of all."""
    return Range(input.amin(dim, keepdim), input.amax(dim, keepdim))


def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Extremes:
    """The commonest `values` along a dimension, the lowest if several are, and the last `indices` that hold them."""
    if not input.ndim:
        return sort(input, dim)
    axis = axis_of("mode", dim, input.ndim)
    ordered, order = sort(input.detach(), axis)
    places = positions_along(input, axis)
    run_starts = where(ordered != ordered.roll(1, axis), places, 0).cummax(axis).values
    return found_at(input, gathered(order, (places - run_starts).argmax(axis, True), axis), axis, keepdim)


def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """The covariance matrix of the variables in the rows, over the observations in the columns."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"cov: expected a row for each variable, got {tuple(input.shape)}")
    rows = (input if input.ndim == 2 else input.unsqueeze(0)) * 1.0
    centred = rows - rows.mean(1, True)
    return (centred @ centred.mT / derived(max, rows.shape[1] - correction, 0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 occurs in a vector, or the total of its weights."""
    if input.ndim != 1 or input.dtype.kind != dtypes.Kind.INTEGER or arrays.peek(input).min(initial=0) < 0:
        raise RuntimeError(f"bincount: expected a vector of integers, none negative, got a {input._spec}")
    if minlength < 0:
        raise RuntimeError(f"bincount: minlength={minlength} is negative")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: {tuple(weights.shape)} weights do not match {tuple(input.shape)} values")
    size = max(int(arrays.peek(input).max()) + 1 if len(input) else 0, minlength)
    terms = input.new_ones(input.shape, dtype=dtypes.int64) if weights is None else weights
    terms = terms if weights is None or weights.dtype is dtypes.float32 else terms.double()
    return terms.new_zeros(size).index_add(0, input, terms)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`, or if those are equal over the range of the values."""
    require_floating("histc", input._spec)
    if bins < 1 or min > max:
        raise RuntimeError(f"histc: cannot make {bins} bins from {min} to {max}")
    x = input.detach().reshape(-1)
    low, high = aminmax(x) if min == max else (x.new_full((), min), x.new_full((), max))
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    inside = (x >= low) & (x <= high)
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return gathering.added(inside.long(), places, 0, (bins,)).to(x.dtype)


def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Which of `elements` are among `test_elements`, or with `invert` are not."""
    x, table = as_operand(elements, "isin"), as_operand(test_elements, "isin")
    table = sort(table.to(table.dtype).reshape(-1)).values  # to() gives a number memory of its own
    found = (searchsorted(table, x, right=True) > searchsorted(table, x)) & (x == x)
    return ~found if invert else found


def _distinct(
    input: Tensor, dim: int | None, order: np.ndarray | None, return_inverse: bool, return_counts: bool
) -> Any:
    """One of each run of equal slices, taken in an order or as they stand, and whatever else is asked for."""
    slices = _slices(input, dim)
    ordered = slices if order is None else slices[order]
    is_first = np.ones(len(slices), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    starts = np.flatnonzero(is_first)
    source = input.detach().reshape(-1) if dim is None else input.detach()
    results = [source.index_select(dim or 0, arrays.copy_of(starts if order is None else order[starts]))]
    if return_inverse:
        inverse = np.empty(len(slices), np.int64)
        inverse[slice(None) if order is None else order] = is_first.cumsum() - 1
        results.append(arrays.copy_of(inverse.reshape(input.shape) if dim is None else inverse))
    if return_counts:
        results.append(arrays.copy_of(np.diff(starts, append=len(slices))))
    return tuple(results) if len(results) > 1 else results[0]


def _slices(input: Tensor, dim: int | None) -> np.ndarray:
    """A row for each slice along a dimension, or for each element."""
    values = arrays.peek(input.reshape(-1) if dim is None else input.movedim(dim, 0))
    return values.reshape(len(values), math.prod(values.shape[1:]))


def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dim: int | None = None,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along `dim`, always in order; and if asked where each went, and their counts."""
    slices = _slices(input, dim)
    order = np.argsort(slices[:, 0]) if dim is None else np.lexsort(slices.T[::-1])
    return _distinct(input, dim, order, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, merging only equal neighbours."""
    return _distinct(input, dim, None, return_inverse, return_counts)


__all__ = [
    "aminmax", "bincount", "corrcoef", "count_nonzero", "cov", "histc", "isin", "mode", "nanmean", "nansum", "std_mean",
    "unique", "unique_consecutive",
]  # fmt: skip
