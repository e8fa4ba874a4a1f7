"""Distributions of real numbers that are a location and a scale, or a rate, applied to a standard draw."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.utils import limits
from autoflow.ops.arithmetic import where
from autoflow.ops.elementwise import Operand
from autoflow.ops.random import rand_like, randn_like

_LOG_ROOT_TAU = math.log(math.tau) / 2
_EULER = 0.5772156649015329


class _Invertible(Distribution):
    """Sampled through its `icdf`."""

    has_rsample = True

    def _like_a_sample(self, sample_shape: Sequence[int]) -> Tensor:
        return getattr(self, next(iter(self.arg_constraints))).expand(self._extended_shape(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        levels = rand_like(self._like_a_sample(sample_shape))
        return self.icdf(levels.clamp(min=limits(levels.dtype).eps / 4))


class _LocationScale(_Invertible):
    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standardised(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value - self.loc) / self.scale


@composite()
def _normal_log_prob(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    return ((value - loc) / scale).square() * -0.5 - scale.log() - _LOG_ROOT_TAU


class Normal(_LocationScale):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + randn_like(self._like_a_sample(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return apply(_normal_log_prob, (value, self.loc, self.scale))

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standardised(value) * -math.sqrt(0.5)).erfc() * 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)


class Laplace(_LocationScale):
    """The distribution whose density falls as exp(-|x - loc| / scale)."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        tail = where(z < 0, z, -z).exp() * 0.5
        return where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        depth = (2 * where(value < 0.5, value, 1 - value)).log()
        return self.loc + self.scale * where(value < 0.5, depth, -depth)

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


class Cauchy(_LocationScale):
    """The distribution whose density falls as 1 / (1 + ((x - loc) / scale) ** 2). It has no mean."""

    @property
    def mean(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ((value - 0.5) * math.pi).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_LocationScale):
    """The distribution of loc - scale * log(E), for a standard exponential E."""

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * _EULER

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (math.pi**2 / 6)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardised(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + _EULER)


class Uniform(_Invertible):
    """The uniform distribution on [low, high)."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"low": constraints.real, "high": constraints.real}
    low: Tensor
    high: Tensor

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, low=low, high=high)
        if self._validate_args:
            self._require(constraints.positive, self.high - self.low, "high - low")

    @property
    def support(self) -> Constraint:
        """The numbers from `low` to `high`."""
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return where((value >= self.low) & (value < self.high), 0.0, -math.inf) - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(_Invertible):
    """The distribution of the wait for an event that comes at a `rate`."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
