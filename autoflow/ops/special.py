"""The special functions of probability, elementwise."""

from __future__ import annotations

import math

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes, vector_math
from autoflow.kernels.lanes import Lanes
from autoflow.ops.arithmetic import clamp, where
from autoflow.ops.elementary import exp, log, sigmoid
from autoflow.ops.elementwise import elementwise, floating
from autoflow.ops.trigonometry import tan


def _weight(term: Tensor, other: Tensor) -> Tensor:
    """A term's part in a sum of two exponentials. Where both are minus infinity, neither has any."""
    absent, infinite = term == -math.inf, term.isinf() & (term == other)
    return where(absent, 0.0, sigmoid(where(infinite, 0.0, term - other)))


@elementwise(
    lambda g, input, other: g * _weight(input, other),
    lambda g, input, other: g * _weight(other, input),
    typing=floating,
    cost=55,
)
def logaddexp(input: Lanes, other: Lanes) -> Lanes:
    """log(exp(input) + exp(other)) without overflow."""
    gap = lanes.where(input == other, 0, abs(input - other))  # equal infinities have no difference
    return lanes.maximum(input, other) + vector_math.log1p(vector_math.exp(-gap))


@elementwise(
    lambda g, input, other: g * log(where((input == 0) & (other <= 0), 1.0, other)),
    lambda g, input, other: g * input / where((input == 0) & (other == 0), 1.0, other),
    typing=floating,
    cost=30,
)
def xlogy(input: Lanes, other: Lanes) -> Lanes:
    """input * log(other), and 0 where `input` is."""
    return lanes.where((input == 0) & ~lanes.isnan(other), 0, input * vector_math.log(other))


@elementwise(lambda g, x: g / (x * (1 - x)), typing=floating, cost=32)
def _logit(x: Lanes) -> Lanes:
    return vector_math.log(x / (1 - x))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    return _logit(input if eps is None else clamp(input, eps, 1 - eps))


@elementwise(lambda g, out: g * (math.sqrt(math.pi) / 2) * exp(out * out), typing=floating, cost=350)
def erfinv(input: Lanes) -> Lanes:
    """The inverse of `erf`."""
    size = abs(input)
    # Winitzki's approximation, good to 0.2%, and then Halley's steps, each of which triples the digits.
    logarithm = vector_math.log((1 - size) * (1 + size))
    middle = 2 / (math.pi * 0.147) + logarithm * 0.5
    guess = abs((middle * middle - logarithm / 0.147).intrinsic("sqrt") - middle).intrinsic("sqrt")
    y = lanes.where(size < 0.05, size * (math.sqrt(math.pi) / 2), guess)
    for _ in range(2 if input.dtype == lanes.FLOAT32 else 3):
        excess = lanes.where(size < 0.5, vector_math.erf(y) - size, (1 - size) - vector_math.erfc(y))
        step = excess * vector_math.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return lanes.where(size == 1, math.inf, y).intrinsic("copysign", input)


@elementwise(lambda g, input: g * digamma(input), typing=floating, cost=400)
def lgamma(input: Lanes) -> Lanes:
    """The logarithm of the absolute value of the gamma function."""
    return input.libm("lgamma")


_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
"""The Bernoulli number of each even n, over n. The series reaches double precision from an argument of 10."""


@composite()
def _digamma(x: Tensor) -> Tensor:
    wide, negative = x.double(), x < 0
    near = where(negative, 1 - wide, wide)
    far = near + 10
    inverse_square, tail = far.square().reciprocal(), far.new_zeros(())
    for coefficient in reversed(_DIGAMMA_SERIES):
        tail = (tail + coefficient) * inverse_square
    result = log(far) - 0.5 / far - tail - sum((near + step).reciprocal() for step in range(10))
    turn = where(negative, wide - wide.round(), 0.25)
    reflected = where(turn == 0, math.nan, result - math.pi / tan(turn * math.pi))
    return where(negative, reflected, result).to(floating("digamma", x._spec)[1])


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return apply(_digamma, (input,))


__all__ = ["digamma", "erfinv", "lgamma", "logaddexp", "logit", "xlogy"]
