"""Sums, extremes and statistics along dimensions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoflow.autograd.batching import Batch
from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir, sizes
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, Rule, composite
from autoflow.core.sizes import Shape, axes_of, axis_of, derived
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Proxy, Tensor
from autoflow.kernels import reducers
from autoflow.kernels.loop_body import Reducer
from autoflow.ops.arithmetic import maximum, minimum, where
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions_along

Dims = int | Sequence[int] | None


def _kept(shape: Sequence[int], axes: Shape, keepdim: bool = True) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)


def _reduction(name: str, reducer: Reducer, gradient: Rule, *, needs_elements: bool = False) -> Op:
    def infer(x: Spec, *, axes: Shape, keepdim: bool, dtype: DType) -> Spec:
        if needs_elements and builtins.any(x.shape[axis] == 0 for axis in axes):
            raise IndexError(f"{name}: there is nothing to choose from along {axes} of {tuple(x.shape)}")
        return dense(_kept(x.shape, axes, keepdim), dtype, x.fresh().order if keepdim else None)

    def lower(builder: ir.Builder, out: ir.View, x: ir.View, *, axes: Shape, keepdim: bool, dtype: DType) -> None:
        if not keepdim:
            rest = iter(range(len(out.shape)))
            out = out.arranged(*(None if axis in axes else next(rest) for axis in range(len(x.shape))))
        wide = dtypes.computed_as(dtype)
        totals = out if wide is dtype else builder.temporary(out.shape, wide)
        builder.map(None, totals, x, reducer=reducer)
        if totals is not out:
            builder.copy(out, totals)

    return Op(name, infer, lower, gradient, batch=with_leading_axis)


def _restored(reduced: Tensor, x_spec: Spec, axes: Shape) -> Tensor:
    """A result with its reduced dimensions back, of size 1."""
    return reduced if reduced.ndim == x_spec.ndim else reduced.reshape(_kept(x_spec.shape, axes))


def _extreme_gradient(g: Tensor, x: Tensor, x_spec: Spec, out: Tensor, axes: Shape) -> Tensor:
    chosen = (x == _restored(out, x_spec, axes)) | x.isnan()
    return where(chosen, _restored(g, x_spec, axes) / sum(chosen, axes, True, dtype=g.dtype), 0.0)


def _product_gradient(g: Tensor, x: Tensor, x_spec: Spec, axes: Shape) -> Tensor:
    """The product of all the others, in a form that is still right, and differentiable, with zeros among them."""
    zero = x == 0
    safe, zeros = where(zero, 1.0, x), where(zero, x, 0.0)
    others_zero = sum(zero, axes, True) - zero.long()
    factor = where(others_zero == 0, 1.0, where(others_zero == 1, sum(zeros, axes, True) - zeros, 0.0))
    return _restored(g, x_spec, axes) * (prod(safe, axes, True) / safe * factor)


_sum = _reduction("sum", reducers.SUM, lambda g, x_spec, axes: _restored(g, x_spec, axes).expand(x_spec.shape))
_prod = _reduction("prod", reducers.PRODUCT, _product_gradient)
_amax = _reduction("amax", reducers.MAX, _extreme_gradient, needs_elements=True)
_amin = _reduction("amin", reducers.MIN, _extreme_gradient, needs_elements=True)
_any = _reduction("any", reducers.MAX, lambda g: None)
_all = _reduction("all", reducers.MIN, lambda g: None)


def _reduce(op: Op, x: Tensor, dim: Dims, keepdim: bool, dtype: DType) -> Tensor:
    return apply(op, (x,), (axes_of(op.name, dim, x._spec.ndim), bool(keepdim), dtype))


def _total_dtype(op: str, x: Tensor, dtype: DType | None) -> DType:
    return dtypes.checked(dtype, op) if dtype else x.dtype if x.is_floating_point() else dtypes.int64


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum along some dimensions, or all. Integers are summed as int64."""
    return _reduce(_sum, input, dim, keepdim, _total_dtype("sum", input, dtype))


def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along some dimensions, or all."""
    return _reduce(_prod, input, dim, keepdim, _total_dtype("prod", input, dtype))


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value along some dimensions, or all. Ties share the gradient."""
    return _reduce(_amax, input, dim, keepdim, input.dtype)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value along some dimensions, or all. Ties share the gradient."""
    return _reduce(_amin, input, dim, keepdim, input.dtype)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element along some dimensions, or all, is nonzero."""
    return _reduce(_any, input, dim, keepdim, dtypes.bool)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element along some dimensions, or all, is nonzero."""
    return _reduce(_all, input, dim, keepdim, dtypes.bool)


def _infer_sum_to(x: Spec, *, shape: Shape) -> Spec:
    if len(shape) > x.ndim or sizes.differ(sizes.broadcast("sum_to_size", x.shape, shape), x.shape):
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to {tuple(x.shape)}")
    return dense(shape, x.dtype)


def _lower_sum_to(builder: ir.Builder, out: ir.View, x: ir.View, *, shape: Shape) -> None:
    assert _sum.lower is not None
    padded = out.arranged(*[None] * (len(x.shape) - len(shape)), *range(len(shape)))
    _sum.lower(builder, padded, x, axes=(), keepdim=True, dtype=x.dtype)


def _batch_sum_to(batch: Batch, x: Tensor, *, shape: Shape) -> Tensor:
    padded = (batch.size, *[1] * (x.ndim - len(shape)), *shape)
    return batch.apply(batch.stacked(x), shape=padded).reshape(batch.size, *shape)


_sum_to = Op("sum_to_size", _infer_sum_to, _lower_sum_to, lambda g, x_spec: g.expand(x_spec.shape), batch=_batch_sum_to)


def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Sum to a shape that broadcasts to this one."""
    shape = sizes.as_shape(size)
    return input if input.shape == shape else apply(_sum_to, (input,), (shape,))


def count_along(x: Tensor | Spec, axes: Shape) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


@composite(lambda g, x_spec, axes: (_restored(g, x_spec, axes) / count_along(x_spec, axes)).expand(x_spec.shape))
def _mean(x: Tensor, *, axes: Shape, keepdim: bool) -> Tensor:
    require_floating("mean", x._spec)
    return (sum(x, axes, keepdim, dtype=dtypes.computed_as(x.dtype)) / count_along(x, axes)).to(x.dtype)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean along some dimensions, or all."""
    x = input if dtype is None else input.to(dtype)
    return apply(_mean, (x,), (axes_of("mean", dim, x.ndim), bool(keepdim)))


def _degrees(count: int, correction: float) -> float:
    return builtins.max(count - correction, 0)


def moments_gradient(
    g: Sequence[Tensor | None], x: Tensor, x_spec: Spec, out: Sequence[Tensor], axes: Shape, correction: float
) -> Tensor:
    count, terms = count_along(x_spec, axes), []
    if g[0] is not None:
        terms.append((x - out[1]) * (g[0] * 2 / derived(_degrees, count, correction)))
    if g[1] is not None:
        terms.append((g[1] / count).expand(x_spec.shape))
    return builtins.sum(terms[1:], terms[0])


@composite(moments_gradient)
def _moments(x: Tensor, *, axes: Shape, correction: float) -> tuple[Tensor, Tensor]:
    require_floating("var", x._spec)
    wide = x.to(dtypes.computed_as(x.dtype))
    centre = mean(wide, axes, True)
    variance = sum((wide - centre).square(), axes, True) / derived(_degrees, count_along(x, axes), correction)
    return variance.to(x.dtype), centre.to(x.dtype)


def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """The variance and the mean. The sum of squares is divided by the count less `correction`, 1 by default."""
    unbiased = dim if isinstance(dim, bool) else unbiased
    axes = axes_of("var", None if isinstance(dim, bool) else dim, input.ndim)
    variance, centre = apply(_moments, (input,), (axes, int(unbiased) if correction is None else correction))
    shape = _kept(input.shape, axes, keepdim)
    return (variance, centre) if keepdim else (variance.reshape(shape), centre.reshape(shape))


def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The variance; see `var_mean`."""
    return var_mean(input, dim, unbiased, keepdim, correction=correction)[0]


@composite(lambda g, out: where(out == 0, 0.0, g / (where(out == 0, 1.0, out) * 2.0)))
def _deviation(variance: Tensor) -> Tensor:
    return variance.sqrt()


def std(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The standard deviation; see `var_mean`. Where it is zero, so is its gradient."""
    return apply(_deviation, (var(input, dim, unbiased, keepdim, correction=correction),))


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def _first_extreme_gradient(g: Sequence[Tensor], x_spec: Spec, out: Sequence[Tensor], axis: int) -> Tensor:
    return where(
        positions_along(x_spec, axis) == _restored(out[1], x_spec, (axis,)), _restored(g[0], x_spec, (axis,)), 0.0
    )


@composite(_first_extreme_gradient)
def _first_extreme(x: Tensor, *, op: Op, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    plain = x.detach()
    best = _reduce(op, plain, axis, True, x.dtype)
    size, places = x.shape[axis], positions_along(x, axis)
    narrow = places.int() if sizes.known(size) and size < 2**31 else places  # int64 is far slower in vectors
    indices = amin(where((plain == best) | plain.isnan(), narrow, size), axis, True).long()
    # A Graph differentiates this definition, so there the value must be read from its one position.
    values = sum(x.masked_fill(places != indices, 0), axis, True, dtype=x.dtype) if isinstance(x, Proxy) else best
    shape = _kept(x.shape, (axis,), keepdim)
    return values.reshape(shape), indices.reshape(shape)


def _extremes(op: Op, x: Tensor, dim: int | None, keepdim: bool) -> Extremes:
    if dim is None or not x.ndim:
        found = _extremes(op, x.reshape(-1), 0, False)
        return Extremes(*(part.reshape([1] * x.ndim) for part in found)) if keepdim else found
    return Extremes(*apply(_first_extreme, (x,), (op, axis_of(op.name, dim, x.ndim), bool(keepdim))))


def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; or the largest `values` along a dimension and their first `indices`; or `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    return amax(input) if dim is None else _extremes(_amax, input, dim, keepdim)


def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; or the smallest `values` along a dimension and their first `indices`; or `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    return amin(input) if dim is None else _extremes(_amin, input, dim, keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the largest value, along a dimension or in the flattened tensor. NaN is largest."""
    return _extremes(_amax, input.detach(), dim, keepdim).indices


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the smallest value, along a dimension or in the flattened tensor. NaN is smallest."""
    return _extremes(_amin, input.detach(), dim, keepdim).indices


__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "sum_to_size", "var",
    "var_mean",
]  # fmt: skip
