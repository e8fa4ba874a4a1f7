"""Activation functions, softmax and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, axes_of
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes, vector_math
from autoflow.kernels.lanes import Lanes
from autoflow.ops import random
from autoflow.ops.arithmetic import clamp, where
from autoflow.ops.checks import require_floating
from autoflow.ops.elementary import exp, expm1, log, sigmoid
from autoflow.ops.elementwise import elementwise, elementwise_op, floating, numeric
from autoflow.ops.reductions import Dims
from autoflow.ops.writing import in_place


def _rectified(x: Lanes) -> Lanes:
    return lanes.where(x < 0, 0, x)


_relu = elementwise_op(_rectified, lambda g, out: where(out <= 0.0, 0.0, g), typing=numeric, name="relu")


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return relu_(input) if inplace else apply(_relu, (input,))


relu_ = in_place(relu, fused=True)


@elementwise(lambda g, x, slope: where(x > 0.0, g, g * slope), lambda g, x: where(x > 0.0, 0.0, g * x), typing=floating)
def _leaky_relu(x: Lanes, slope: Lanes) -> Lanes:
    return lanes.where(x > 0, x, x * slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """input where it is positive, and elsewhere input * negative_slope."""
    return (in_place(_leaky_relu) if inplace else _leaky_relu)(input, negative_slope)


@composite(lambda g, x, low, high: where((x <= low) | (x >= high), 0.0, g))
def _hardtanh(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return clamp(x, low, high)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """input, clamped. The gradient is zero on the bounds."""
    return in_place(hardtanh)(input, min_val, max_val) if inplace else apply(_hardtanh, (input, min_val, max_val))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(input, 0), 6)."""
    return hardtanh(input, 0, 6, inplace)


@composite()
def _elu(x: Tensor, alpha: Tensor) -> Tensor:
    return where(x > 0.0, x, expm1(where(x > 0.0, 0.0, x)) * alpha)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """input where it is positive, and elsewhere alpha * (exp(input) - 1)."""
    return in_place(elu)(input, alpha) if inplace else apply(_elu, (input, alpha))


def _gated(x: Tensor, gate: Tensor) -> Tensor:
    """x * gate, with the limit 0 at minus infinity."""
    return where(x == -math.inf, 0.0, x) * gate


@composite()
def _silu(x: Tensor) -> Tensor:
    return _gated(x, sigmoid(x))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return in_place(silu)(input) if inplace else apply(_silu, (input,))


def _normal_density(x: Tensor) -> Tensor:
    return exp(x.square() * -0.5) * (1 / math.sqrt(math.tau))


@elementwise(lambda g, x: g * _normal_density(x), typing=floating, cost=35)
def _normal_cdf(x: Lanes) -> Lanes:
    if x.dtype == lanes.FLOAT64:
        return 0.5 * vector_math.erfc(x * -math.sqrt(0.5))
    tail = 0.5 * vector_math.erfc_tail(abs(x) * math.sqrt(0.5), vector_math.exp(x * x * -0.5))
    return lanes.where(x < 0, tail, 1 - tail)


@composite(lambda g, x: g * (_normal_cdf(x) + clamp(x, -100.0, 100.0) * _normal_density(x)))
def _gelu(x: Tensor) -> Tensor:
    return _gated(x, _normal_cdf(x))


@composite()
def _gelu_tanh(x: Tensor) -> Tensor:
    near = clamp(x, -100.0, 100.0)
    return _gated(x, sigmoid((near.square() * 0.044715 + 1.0) * near * math.sqrt(8 / math.pi)))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """input times the normal distribution function of input, or with `approximate="tanh"` the usual fit to that."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: unknown approximate={approximate!r}: use 'none' or 'tanh'")
    return apply(_gelu if approximate == "none" else _gelu_tanh, (input,))


@elementwise(lambda g, x: g * sigmoid(x), typing=floating, cost=55)
def _log_one_plus_exp(x: Lanes) -> Lanes:
    return _rectified(x) + vector_math.log1p(vector_math.exp(-abs(x)))


@composite()
def _softplus(x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    return where(x * beta > threshold, x, _log_one_plus_exp(x * beta) / beta)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or input itself where beta * input is above the threshold."""
    return apply(_softplus, (input, beta, threshold))


def below_maximum(op: str, x: Tensor, axes: Shape) -> Tensor:
    """x less its maximum, whose exponential cannot overflow, in a dtype fit for summing."""
    require_floating(op, x._spec)
    wide = x.to(dtypes.computed_as(x.dtype))
    return wide if any(x.shape[axis] == 0 for axis in axes) else wide - wide.detach().amax(axes, True)


@composite(lambda g, out, axes: out * (g - (g * out).sum(axes, True)))
def _softmax(x: Tensor, *, axes: Shape) -> Tensor:
    powers = exp(below_maximum("softmax", x, axes))
    return (powers * powers.sum(axes, True).reciprocal()).to(x.dtype)


@composite(lambda g, out, axes: g - exp(out) * g.sum(axes, True))
def _log_softmax(x: Tensor, *, axes: Shape) -> Tensor:
    shifted = below_maximum("log_softmax", x, axes)
    return (shifted - log(exp(shifted).sum(axes, True))).to(x.dtype)


def _softmax_axes(op: str, input: Tensor, dim: int | None) -> tuple[Shape]:
    """Without a `dim`, the one that PyTorch guesses."""
    return (axes_of(op, int(input.ndim not in (0, 1, 3)) if dim is None else dim, input.ndim),)


def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along a dimension."""
    return apply(_softmax, (input.to(dtype) if dtype else input,), _softmax_axes("softmax", input, dim))


def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return apply(_log_softmax, (input.to(dtype) if dtype else input,), _softmax_axes("log_softmax", input, dim))


@composite()
def _logsumexp(x: Tensor, *, axes: Shape) -> Tensor:
    wide = x.to(dtypes.computed_as(x.dtype))
    peak = wide.detach().sum(axes, True) if any(x.shape[axis] == 0 for axis in axes) else wide.detach().amax(axes, True)
    peak = where(peak.isinf(), 0.0, peak)
    total = exp(wide - peak).sum(axes, True)
    return where(total == 0.0, -math.inf, log(where(total == 0.0, 1.0, total)) + peak).to(x.dtype)


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) without overflow. Where every term is minus infinity, the gradient is zero."""
    axes = axes_of("logsumexp", dim, input.ndim)
    result: Tensor = apply(_logsumexp, (input if input.is_floating_point() else input.to(dtypes.default),), (axes,))
    return result if keepdim else result.squeeze(axes)


def thinned(x: Tensor, kept: Tensor, p: Tensor) -> Tensor:
    return x * where(kept, (1 / (1 - p)).to(x.dtype), 0.0)


@composite(differentiable=False)
def _survivors(state: Tensor, like: Tensor, p: Tensor, *, shape: Shape) -> Tensor:
    return random.unit_interval(state, shape, dtypes.float32, like._spec.fresh().order) >= p


@composite((lambda g, kept, p: thinned(g, kept, p), None, None))
def _dropout(x: Tensor, kept: Tensor, p: Tensor) -> Tensor:
    require_floating("dropout", x._spec)
    return thinned(x, kept, p)


def require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability {p} is not between 0 and 1")


def drop(input: Tensor, p: float, training: bool, inplace: bool, mask_shape: Sequence[int]) -> Tensor:
    """Dropout with one draw per element of `mask_shape`, which broadcasts to the input's."""
    require_probability(p)
    if not training or not p:
        return input
    kept = apply(_survivors, (random.state_of(None), input, float(p)), (tuple(mask_shape),))
    result: Tensor = apply(_dropout, (input, kept, float(p)))
    return input.copy_(result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    return drop(input, p, training, inplace, input.shape)


MEMBERS = {"relu_": relu_}

__all__ = ["log_softmax", "logsumexp", "relu", "softmax"]
