"""Norms and distances. Powers are summed in double precision, so they neither drift nor overflow."""

from __future__ import annotations

import math

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, axes_of, axis_of
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.checks import require_floating
from autoflow.ops.reductions import Dims


def _power(x: Tensor, exponent: float) -> Tensor:
    """x ** exponent, with a gradient of zero at zero."""
    zero = x == 0
    return where(zero, 0.0 if exponent > 0 else math.inf, where(zero, 1.0, x) ** exponent)


def _length_gradient(g: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return x / where(out == 0, math.inf, out).reshape(shape) * g.reshape(shape)


@composite(_length_gradient)
def _length(x: Tensor, *, axes: Shape, keepdim: bool) -> Tensor:
    require_floating("norm", x._spec)
    return _power(x.double().square().sum(axes, keepdim), 0.5).to(x.dtype)


@composite()
def _norm(x: Tensor, *, order: float, axes: Shape, keepdim: bool) -> Tensor:
    require_floating("norm", x._spec)
    if order == 0:
        return x.sign().abs().sum(axes, keepdim)
    if order == 1:
        return x.abs().sum(axes, keepdim)
    if math.isinf(order):
        return x.abs().amax(axes, keepdim) if order > 0 else x.abs().amin(axes, keepdim)
    return _power(_power(x.double().abs(), order).sum(axes, keepdim), 1 / order).to(x.dtype)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) along some dimensions, or all. At zero the gradient is zero."""
    x = x if dtype is None else x.to(dtypes.checked(dtype, "norm"))
    settings = (axes_of("norm", dim, x.ndim), bool(keepdim))
    return apply(_length, (x,), settings) if ord == 2 else apply(_norm, (x,), (float(ord), *settings))


def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """The `p`-norm along some dimensions, or all. "fro" is 2; `linalg.matrix_norm` has the other norms of matrices."""
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: unknown p={p!r}: use a number or 'fro', or linalg.matrix_norm()")
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return vector_norm(input - other, p)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`input` with each slice along a dimension scaled down, if need be, to a `p`-norm of `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm: expected 2 or more dimensions, p > 0 and maxnorm >= 0, got {input._spec}, {p}, {maxnorm}"
        )
    kept = axis_of("renorm", dim, input.ndim)
    norms = vector_norm(input, p, [axis for axis in range(input.ndim) if axis != kept], True)
    return input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)


@composite()
def _cdist(x1: Tensor, x2: Tensor, *, order: float, by_product: bool) -> Tensor:
    require_floating("cdist", x1._spec, x2._spec)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or order < 0:
        shapes = f"{tuple(x1.shape)} and {tuple(x2.shape)}"
        raise RuntimeError(f"cdist: expected rows of one length and p >= 0, got {shapes} and p={order}")
    if not by_product:
        return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), order, -1)
    a, b = x1.double(), x2.double()
    lengths = a.square().sum(-1, True) + b.square().sum(-1).unsqueeze(-2)
    squares = lengths - (a @ b.mT) * 2
    return _power(where(squares <= lengths * 1e-14, 0.0, squares), 0.5).to(x1.dtype)  # less is only rounding


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`.

    Euclidean distances below double precision come from a product in double precision, unless `compute_mode` is
    "donot_use_mm_for_euclid_dist".
    """
    modes = {
        "use_mm_for_euclid_dist_if_necessary": x1.dtype is not dtypes.float64,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in modes:
        raise ValueError(f"cdist: unknown compute_mode={compute_mode!r}: use one of {', '.join(modes)}")
    return apply(_cdist, (x1, x2), (float(p), p == 2 and modes[compute_mode]))


__all__ = ["cdist", "dist", "norm", "renorm"]
