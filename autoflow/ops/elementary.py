"""Roots, exponentials, logarithms and their relatives, elementwise."""

import math

from autoflow.kernels import vector_math
from autoflow.kernels.lanes import FLOAT64, Lanes
from autoflow.ops.elementwise import elementwise, floating


@elementwise(lambda g, out: g / (out + out), typing=floating, cost=8)
def sqrt(input: Lanes) -> Lanes:
    """The square root."""
    return input.intrinsic("sqrt")


@elementwise(lambda g, out: g * (out * out * out * -0.5), typing=floating, cost=14)
def rsqrt(input: Lanes) -> Lanes:
    """1 / sqrt(input)."""
    return 1 / input.intrinsic("sqrt")


@elementwise(lambda g, out: g * out, typing=floating, cost=16)
def exp(input: Lanes) -> Lanes:
    """e ** input."""
    return vector_math.exp(input)


@elementwise(lambda g, out: g * (out + 1), typing=floating, cost=30)
def expm1(input: Lanes) -> Lanes:
    """exp(input) - 1, accurate near zero."""
    return vector_math.expm1(input)


@elementwise(lambda g, input: g / input, typing=floating, cost=25)
def log(input: Lanes) -> Lanes:
    """The natural logarithm."""
    return vector_math.log(input)


@elementwise(lambda g, input: g / (input + 1), typing=floating, cost=35)
def log1p(input: Lanes) -> Lanes:
    """log(1 + input), accurate near zero."""
    return vector_math.log1p(input)


def _logarithm(x: Lanes, base: int) -> Lanes:
    """Exact at the powers of the base, since programs truncate the result to count levels or digits."""
    if x.dtype == FLOAT64:
        return x.libm(f"log{base}")
    return (vector_math.log(x.to(FLOAT64)) * (1 / math.log(base))).to(x.dtype)


@elementwise(lambda g, input: g / (input * math.log(2)), typing=floating, cost=70)
def log2(input: Lanes) -> Lanes:
    """The logarithm to base 2."""
    return _logarithm(input, 2)


@elementwise(lambda g, input: g / (input * math.log(10)), typing=floating, cost=70)
def log10(input: Lanes) -> Lanes:
    """The logarithm to base 10."""
    return _logarithm(input, 10)


@elementwise(lambda g, out: g * (out * math.log(2)), typing=floating, cost=50)
def exp2(input: Lanes) -> Lanes:
    """2 ** input."""
    if input.dtype == FLOAT64:
        return input.libm("exp2")
    return vector_math.exp(input.to(FLOAT64) * math.log(2)).to(input.dtype)


@elementwise(lambda g, input: g * cos(input), typing=floating, cost=35)
def sin(input: Lanes) -> Lanes:
    """The sine."""
    return vector_math.sin(input)


@elementwise(lambda g, input: -g * sin(input), typing=floating, cost=35)
def cos(input: Lanes) -> Lanes:
    """The cosine."""
    return vector_math.cos(input)


@elementwise(lambda g, input: g * (2 / math.sqrt(math.pi)) * exp(-input.square()), typing=floating, cost=40)
def erf(input: Lanes) -> Lanes:
    """The error function."""
    return vector_math.erf(input)


@elementwise(lambda g, input: g * (-2 / math.sqrt(math.pi)) * exp(-input.square()), typing=floating, cost=70)
def erfc(input: Lanes) -> Lanes:
    """1 - erf(input), accurate for large inputs."""
    return vector_math.erfc(input)


@elementwise(lambda g, out: _tanh_backward(g, out), typing=floating, cost=22)
def tanh(input: Lanes) -> Lanes:
    """The hyperbolic tangent."""
    return vector_math.tanh(input)


@elementwise(lambda g, y: _tanh_backward(g, y), lambda g, upstream, y: _tanh_bend(g, upstream, y))
def _tanh_backward(upstream: Lanes, y: Lanes) -> Lanes:
    return upstream * (1 - y * y)


@elementwise(
    lambda g, b, c: _tanh_bend(g, b, c), lambda g, a, c: _tanh_bend(a, g, c), lambda g, a, b: _tanh_bend(a, b, g)
)
def _tanh_bend(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """-2abc as one op, so that higher derivatives keep none of its parts."""
    return a * b * (c * -2)


@elementwise(lambda g, out: g * (out - out * out), typing=floating, cost=24)
def sigmoid(input: Lanes) -> Lanes:
    """1 / (1 + exp(-input))."""
    return vector_math.sigmoid(input)


__all__ = [
    "cos", "erf", "erfc", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "rsqrt", "sigmoid", "sin", "sqrt",
    "tanh",
]  # fmt: skip
