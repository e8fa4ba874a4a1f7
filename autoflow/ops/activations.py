"""Activation functions and softmax."""

from __future__ import annotations

import math
from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, axes_of, axis_of, differ
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes, vector_math
from autoflow.kernels.lanes import Lanes
from autoflow.ops import random
from autoflow.ops.arithmetic import clamp, where
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.elementary import exp, expm1, log, sigmoid
from autoflow.ops.elementwise import elementwise, elementwise_op, floating, numeric
from autoflow.ops.reductions import Dims
from autoflow.ops.windows import along
from autoflow.ops.writing import in_place


def _activate(op: Op, inplace: bool, *operands: Any) -> Tensor:
    if not inplace:
        return apply(op, operands)

    def function(*given: Any) -> Tensor:
        return apply(op, given)

    function.__name__ = op.name
    return in_place(function)(*operands)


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


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one, or one for each channel of (N, C, ...)."""
    if weight.ndim > 1 or (weight.numel() != 1 and differ(weight.shape, input.shape[1:2])):
        raise RuntimeError(
            f"prelu: got slopes of {tuple(weight.shape)} for {tuple(input.shape)}: give 1, or 1 a channel"
        )
    return _leaky_relu(input, weight.reshape(()) if weight.numel() == 1 else along(weight, 1, input.ndim))


@composite()
def _threshold(x: Tensor, limit: Tensor, value: Tensor) -> Tensor:
    return where(x <= limit, value.to(x.dtype), x)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """input where it is above the threshold, and elsewhere `value`."""
    return _activate(_threshold, inplace, input, threshold, value)


@composite(lambda g, x, low, high: where((x <= low) | (x >= high), 0.0, g))
def _hardtanh(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return clamp(x, low, high)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """input, clamped. The gradient is zero on the bounds."""
    return _activate(_hardtanh, inplace, input, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(input, 0), 6)."""
    return hardtanh(input, 0, 6, inplace)


@composite()
def _elu(x: Tensor, alpha: Tensor) -> Tensor:
    return where(x > 0.0, x, expm1(where(x > 0.0, 0.0, x)) * alpha)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """input where it is positive, and elsewhere alpha * (exp(input) - 1)."""
    return _activate(_elu, inplace, input, alpha)


@composite()
def _celu(x: Tensor, alpha: Tensor) -> Tensor:
    return where(x > 0.0, x, expm1(where(x > 0.0, 0.0, x) / alpha) * alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """input where it is positive, and elsewhere alpha * (exp(input / alpha) - 1)."""
    return _activate(_celu, inplace, input, alpha)


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
"""The constants that keep a mean of 0 and a variance of 1 (Klambauer and others, 2017)."""


@composite()
def _selu(x: Tensor) -> Tensor:
    return elu(x, SELU_ALPHA) * SELU_SCALE


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The `elu` that keeps a signal normalised."""
    return _activate(_selu, inplace, input)


@composite()
def _softsign(x: Tensor) -> Tensor:
    return x / (x.abs() + 1.0)


def softsign(input: Tensor) -> Tensor:
    """input / (1 + |input|)."""
    return apply(_softsign, (input,))


def tanhshrink(input: Tensor) -> Tensor:
    """input - tanh(input)."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero within `lambd` of zero, and elsewhere input."""
    return where(input.abs() <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """input moved towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd={lambd} is negative")
    return input - clamp(input, -lambd, lambd)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along a dimension, times the sigmoid of the second."""
    if input.size(dim) % 2 != 0:
        raise RuntimeError(f"glu: dimension {dim} of {tuple(input.shape)} has no two equal halves")
    values, gates = input.split([input.size(dim) // 2] * 2, dim)
    return values * sigmoid(gates)


def _gated(x: Tensor, gate: Tensor) -> Tensor:
    """x * gate, with the limit 0 at minus infinity."""
    return where(x == -math.inf, 0.0, x) * gate


def _damped(x: Tensor, bump: Tensor) -> Tensor:
    """x * bump, with the limit 0 at both infinities."""
    return where(x.isinf(), 0.0, x) * bump


def _silu_gradient(g: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return g * (gate + _damped(x, gate * (1.0 - gate)))


@composite(_silu_gradient)
def _silu(x: Tensor) -> Tensor:
    return _gated(x, sigmoid(x))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return _activate(_silu, inplace, input)


@composite(lambda g, x: where(x.abs() >= 3.0, 0.0, g / 6.0))
def _hardsigmoid(x: Tensor) -> Tensor:
    return hardtanh(x + 3.0, 0.0, 6.0) / 6.0


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(input + 3) / 6."""
    return _activate(_hardsigmoid, inplace, input)


@composite(lambda g, x: where(x <= -3.0, 0.0, where(x >= 3.0, g, g * (x * (1 / 3) + 0.5))))
def _hardswish(x: Tensor) -> Tensor:
    return _gated(x, hardsigmoid(x))


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * hardsigmoid(input)."""
    return _activate(_hardswish, inplace, input)


@elementwise(lambda g, x, out: -g * _damped(x, out), typing=floating, cost=15)
def _normal_density(x: Lanes) -> Lanes:
    return vector_math.gaussian(x) * (1 / math.sqrt(math.tau))


@elementwise(lambda g, x: g * _normal_density(x), typing=floating, cost=30)
def _normal_cdf(x: Lanes) -> Lanes:
    return vector_math.normal_cdf(x)


@composite(lambda g, x: g * (_normal_cdf(x) + _damped(x, _normal_density(x))))
def _gelu(x: Tensor) -> Tensor:
    return _gated(x, _normal_cdf(x))


_LINEAR_TERM = math.sqrt(8 / math.pi)
_CUBIC_TERM = 0.044715 * _LINEAR_TERM


def _fitted_cdf(x: Tensor) -> Tensor:
    return sigmoid((x * _CUBIC_TERM * x + _LINEAR_TERM) * x)


def _gelu_tanh_gradient(g: Tensor, x: Tensor) -> Tensor:
    gate, near = _fitted_cdf(x), where(x.abs() < 100.0, x, 0.0)
    return g * (gate + (near.square() * (3 * _CUBIC_TERM) + _LINEAR_TERM) * near * gate * (1.0 - gate))


@composite(_gelu_tanh_gradient)
def _gelu_tanh(x: Tensor) -> Tensor:
    return _gated(x, _fitted_cdf(x))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """input times the normal distribution function of input, or with `approximate="tanh"` the usual fit to that."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: unknown approximate={approximate!r}: use 'none' or 'tanh'")
    return apply(_gelu if approximate == "none" else _gelu_tanh, (input,))


@elementwise(lambda g, x: g * sigmoid(x), typing=floating, cost=55)
def _log_one_plus_exp(x: Lanes) -> Lanes:
    return _rectified(x) + vector_math.log1p(vector_math.decay(-abs(x)))


@composite()
def _softplus(x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    return where(x * beta > threshold, x, _log_one_plus_exp(x * beta) / beta)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or input itself where beta * input is above the threshold."""
    return apply(_softplus, (input, beta, threshold))


@composite()
def _logsigmoid(x: Tensor) -> Tensor:
    return -_log_one_plus_exp(-x)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input)), without its underflow."""
    return apply(_logsigmoid, (input,))


@composite()
def _mish(x: Tensor) -> Tensor:
    return _gated(x, _log_one_plus_exp(x).tanh())


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))."""
    return _activate(_mish, inplace, input)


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


def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`softmax` of the negated input."""
    return softmax(-input, dim, dtype)


@composite(differentiable=False)
def _gumbel(state: Tensor, like: Tensor) -> Tensor:
    return -log(-log(random.unit_interval(state, like.shape, dtypes.float64).clamp(min=2.0**-54))).to(like.dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A differentiable draw from softmax(logits), at temperature `tau`. If `hard`, one-hot with the soft gradient.

    `eps` has no effect, as in PyTorch.
    """
    soft = softmax((logits + apply(_gumbel, (random.state_of(None), logits))) / tau, dim)
    if not hard:
        return soft
    axis = axis_of("gumbel_softmax", dim, soft.ndim)
    return (along(positions(soft.shape[axis]), axis, soft.ndim) == soft.argmax(axis, True)) + (soft - soft.detach())


elu_, hardtanh_, leaky_relu_, selu_ = in_place(elu), in_place(hardtanh), in_place(leaky_relu), in_place(selu)

MEMBERS = {"relu_": relu_}

__all__ = ["log_softmax", "logsumexp", "relu", "softmax"]
