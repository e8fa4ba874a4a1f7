"""The tangent, the inverse trigonometric functions and the hyperbolic ones, elementwise."""

import math

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes, vector_math
from autoflow.kernels.lanes import Lanes
from autoflow.ops.arithmetic import where
from autoflow.ops.elementary import rsqrt, sin
from autoflow.ops.elementwise import elementwise, floating

_HUGE = 1e9
"""From here on, 1 is lost beside a square."""


@elementwise(lambda g, out: g * (out * out + 1), typing=floating, cost=70)
def tan(input: Lanes) -> Lanes:
    """The tangent."""
    return vector_math.sin(input) / vector_math.cos(input)


def _angle(y: Lanes, x: Lanes) -> Lanes:
    """atan2, by symmetries that leave Gregory's series an argument within tan(pi / 8)."""
    rise, run = abs(y), abs(x)
    slope = lanes.where(rise == run, (rise != 0).to(x.dtype), lanes.minimum(rise, run) / lanes.maximum(rise, run))
    steep = slope > math.tan(math.pi / 8)
    t = lanes.where(steep, (slope - 1) / (slope + 1), slope)
    series = [(-1) ** k / (2 * k + 1) for k in range(10 if x.dtype == lanes.FLOAT32 else 21)]
    angle = lanes.fma(t, vector_math.polynomial(t * t, series), lanes.where(steep, x.like(math.pi / 4), 0))
    angle = lanes.where(rise > run, math.pi / 2 - angle, angle)
    return lanes.where(x.like(1).intrinsic("copysign", x) < 0, math.pi - angle, angle).intrinsic("copysign", y)


def _over_squares(g: Tensor, input: Tensor, other: Tensor) -> Tensor:
    total = input * input + other * other
    return g / where(total == 0, math.inf, total)


@elementwise(
    lambda g, input, other: _over_squares(g, input, other) * other,
    lambda g, input, other: -_over_squares(g, input, other) * input,
    typing=floating,
    cost=45,
)
def atan2(input: Lanes, other: Lanes) -> Lanes:
    """The angle of the point (other, input), from -pi to pi."""
    return _angle(input, other)


@elementwise(lambda g, input: g / (input * input + 1), typing=floating, cost=45)
def atan(input: Lanes) -> Lanes:
    """The inverse tangent."""
    return _angle(input, input.like(1))


@elementwise(lambda g, input: g * rsqrt((1 - input) * (1 + input)), typing=floating, cost=55)
def asin(input: Lanes) -> Lanes:
    """The inverse sine."""
    return _angle(input, ((1 - input) * (1 + input)).intrinsic("sqrt"))


@elementwise(lambda g, input: -g * rsqrt((1 - input) * (1 + input)), typing=floating, cost=55)
def acos(input: Lanes) -> Lanes:
    """The inverse cosine."""
    return _angle(((1 - input) * (1 + input)).intrinsic("sqrt"), input)


def _half_exp(size: Lanes) -> Lanes:
    """exp(size) / 2, which is finite a little beyond where exp(size) is."""
    root = vector_math.exp(size * 0.5)
    return root * (root * 0.5)


@elementwise(lambda g, input: g * cosh(input), typing=floating, cost=55)
def sinh(input: Lanes) -> Lanes:
    """The hyperbolic sine."""
    size = abs(input)
    grown = vector_math.expm1(size)
    return lanes.where(size > 20, _half_exp(size), (grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", input)


@elementwise(lambda g, input: g * sinh(input), typing=floating, cost=25)
def cosh(input: Lanes) -> Lanes:
    """The hyperbolic cosine."""
    half = _half_exp(abs(input))
    return half + 0.25 / half


def _log1p_or_doubled(x: Lanes, excess: Lanes) -> Lanes:
    """log(1 + excess), where `excess` tends to 2 x and may have overflowed on the way."""
    huge = x > _HUGE
    return vector_math.log1p(lanes.where(huge, x - 1, excess)) + lanes.where(huge, x.like(math.log(2)), 0)


@elementwise(lambda g, input: g * rsqrt(input * input + 1), typing=floating, cost=55)
def asinh(input: Lanes) -> Lanes:
    """The inverse hyperbolic sine."""
    size, square = abs(input), input * input
    return _log1p_or_doubled(size, size + square / (1 + (square + 1).intrinsic("sqrt"))).intrinsic("copysign", input)


@elementwise(lambda g, input: g * rsqrt((input - 1) * (input + 1)), typing=floating, cost=50)
def acosh(input: Lanes) -> Lanes:
    """The inverse hyperbolic cosine."""
    excess = (input - 1) + ((input - 1) * (input + 1)).intrinsic("sqrt")
    return lanes.where(input < 1, math.nan, _log1p_or_doubled(input, excess))


@elementwise(lambda g, input: g / ((1 - input) * (1 + input)), typing=floating, cost=45)
def atanh(input: Lanes) -> Lanes:
    """The inverse hyperbolic tangent."""
    size = abs(input)
    return (vector_math.log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", input)


@elementwise(lambda g, input, out: g * (input / out), lambda g, other, out: g * (other / out), typing=floating, cost=20)
def hypot(input: Lanes, other: Lanes) -> Lanes:
    """sqrt(input ** 2 + other ** 2) without overflow."""
    if input.dtype == lanes.FLOAT64:
        return input.libm("hypot", other)
    a, b = input.to(lanes.FLOAT64), other.to(lanes.FLOAT64)
    length = (a * a + b * b).intrinsic("sqrt").to(input.dtype)
    return lanes.where((abs(input) == math.inf) | (abs(other) == math.inf), math.inf, length)


@composite()
def _sinc(x: Tensor) -> Tensor:
    angle = x * math.pi
    safe = where(x == 0, 1.0, angle)
    return where(x == 0, 1 - angle * angle / 6, sin(safe) / safe)


def sinc(input: Tensor) -> Tensor:
    """sin(pi * input) / (pi * input), and 1 at zero."""
    return apply(_sinc, (input,))


def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return input * (180 / math.pi)


arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh = acos, acosh, asin, asinh, atan, atan2, atanh

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan",
    "atan2", "atanh", "cosh", "deg2rad", "hypot", "rad2deg", "sinc", "sinh", "tan",
]  # fmt: skip
