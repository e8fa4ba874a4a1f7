"""Running sums, products and extremes, and differences.

Sums and products are one linear recurrence, whose gradient is the same recurrence run backwards. Nothing is
divided, so `cumprod` is right with zeros, to any order.
"""

from __future__ import annotations

import math

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.ir import View
from autoflow.core.op import Op, composite
from autoflow.core.sizes import axis_of, derived
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops import views
from autoflow.ops.arithmetic import where
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.creation import positions_along
from autoflow.ops.host import numpy_op
from autoflow.ops.joining import cat
from autoflow.ops.reductions import Extremes
from autoflow.ops.scattering import gathered

_SPAN = 256


def _infer_recurrence(terms: Spec, links: Spec | None, *, axis: int, reverse: bool) -> Spec:
    return dense(terms.shape, terms.dtype)


def _lower_recurrence(
    builder: ir.Builder, out: View, terms: View, links: View | None, *, axis: int, reverse: bool
) -> None:
    inner = math.prod(out.shape[axis + 1 :])
    wide = dtypes.float64 if out.dtype.is_floating_point else dtypes.int64
    dtype = dtypes.float32 if out.dtype is dtypes.float32 and inner == 1 else wide  # there the kernel widens the total
    totals, terms = (
        out if dtype is out.dtype else builder.temporary(out.shape, dtype),
        builder.dense(terms, dtype=dtype),
    )
    items = out.numel and math.prod(out.shape[:axis]) * -(-inner // _SPAN)
    factors = terms if links is None else builder.dense(links, dtype=dtype)
    arguments = (terms, factors, links is not None, out.shape[axis], inner, _SPAN, reverse)
    builder.launch("scans.recurrence", dtype, items, out.numel, [totals], *arguments)
    if totals is not out:
        builder.copy(out, totals)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the last position along an axis, and all but the first."""
    count = derived(lambda size: max(size - 1, 0), x.shape[axis])
    return views.sliced(x, axis, 0, count), views.sliced(x, axis, 1, count)


def _terms_gradient(g: Tensor, links: Tensor | None, axis: int, reverse: bool) -> Tensor:
    return recurrence(g, links, axis, reverse=not reverse)


def _links_gradient(g: Tensor, links: Tensor, out: Tensor, axis: int, reverse: bool) -> Tensor:
    flowing = _terms_gradient(g, links, axis, reverse)
    earlier, later = (flowing, out) if reverse else (out, flowing)
    return _neighbours(earlier, axis)[0] * _neighbours(later, axis)[1]


_recurrence = Op(
    "cumsum", _infer_recurrence, _lower_recurrence, (_terms_gradient, _links_gradient), batch=with_leading_axis
)


def recurrence(terms: Tensor, links: Tensor | None, axis: int, *, reverse: bool = False) -> Tensor:
    """out[i] = link * out[i - 1] + terms[i], or from the far end. There is a link between each two neighbours."""
    return apply(_recurrence, (terms, links), (axis, reverse))


def _totalled(op: str, x: Tensor, dtype: DType | None) -> Tensor:
    return x.to(dtypes.checked(dtype, op)) if dtype else x if x._spec.dtype.is_floating_point else x.long()


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along a dimension. Integers are summed as int64, and floats in double precision."""
    x, rank = _totalled("cumsum", input, dtype), input._spec.ndim
    axis = axis_of("cumsum", dim, rank)
    return apply(_recurrence, (x, None), (axis, False)) if rank else x.clone()


@composite()
def _cumprod(x: Tensor, *, axis: int) -> Tensor:
    return recurrence(x.masked_fill(positions_along(x, axis) != 0, 0), _neighbours(x, axis)[1], axis)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along a dimension."""
    x, axis = _totalled("cumprod", input, dtype), axis_of("cumprod", dim, input.ndim)
    return apply(_cumprod, (x,), (axis,)) if x.ndim else x.clone()


def _infer_accumulation(x: Spec, *, combine: np.ufunc, axis: int) -> Spec:
    return dense(x.shape, x.dtype)


def _accumulated(x: np.ndarray, *, combine: np.ufunc, axis: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return combine.accumulate(x, axis)


def _logcumsumexp_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    def ratio(part: Tensor, whole: Tensor) -> Tensor:
        return (part - where(whole == -math.inf, 0.0, whole)).exp()

    axis %= x.ndim
    return ratio(x, out) * recurrence(g, ratio(*_neighbours(out, axis)), axis, reverse=True)


_accumulation = numpy_op("accumulate", _infer_accumulation, _accumulated, _logcumsumexp_gradient)
"""Its axis counts from the end. Only `logcumsumexp` gives it an operand with history."""


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))) without overflow."""
    axis = axis_of("logcumsumexp", dim, input.ndim) - input.ndim
    dtype = input.dtype if input.is_floating_point() else dtypes.default
    return (apply(_accumulation, (input.double(),), (np.logaddexp, axis)) if input.ndim else input.clone()).to(dtype)


def _running_extreme(op: str, function: np.ufunc, input: Tensor, dim: int) -> Extremes:
    axis, x = axis_of(op, dim, input.ndim), input.detach()
    if not x.ndim:
        return Extremes(input.clone(), x.new_zeros((), dtype=dtypes.int64))
    is_best = (x == apply(_accumulation, (x,), (function, axis - x.ndim))) | x.isnan()
    indices = apply(_accumulation, (where(is_best, positions_along(x, axis), 0),), (np.maximum, axis - x.ndim))
    return Extremes(gathered(input, indices, axis), indices.clone())


def cummax(input: Tensor, dim: int) -> Extremes:
    """The largest `values` so far along a dimension, and the latest `indices` at which they stood."""
    return _running_extreme("cummax", np.maximum, input, dim)


def cummin(input: Tensor, dim: int) -> Extremes:
    """The smallest `values` so far along a dimension, and the latest `indices` at which they stood."""
    return _running_extreme("cummin", np.minimum, input, dim)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours along a dimension, taken `n` times."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"diff: cannot take {n} differences of {tuple(input.shape)}")
    axis = axis_of("diff", dim, input.ndim)
    if n and (prepend is not None or append is not None):
        input = cat([piece for piece in (prepend, input, append) if piece is not None], axis)
    for _ in range(n):
        earlier, later = _neighbours(input, axis)
        input = later ^ earlier if input.dtype is dtypes.bool else later - earlier
    return input


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    """The integral along a dimension by the trapezoidal rule, over the points `x` or at a spacing of `dx`."""
    axis = axis_of("trapezoid", dim, y.ndim) - y.ndim
    earlier, later = _neighbours(y, axis + y.ndim)
    if x is not None and x.ndim == 1:
        x = x.reshape(*x.shape, *[1] * (-1 - axis))
    return ((earlier + later) * (dx if x is None else diff(x, dim=axis))).sum(axis) * 0.5


trapz = trapezoid

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp", "trapezoid", "trapz"]
