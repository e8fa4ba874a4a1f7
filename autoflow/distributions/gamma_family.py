"""The distributions that are made from gamma draws. Their `rsample` can be differentiated once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.utils import limits
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.elementwise import Operand
from autoflow.ops.joining import stack
from autoflow.ops.random import randn_like
from autoflow.ops.sampling import standard_gamma


class Gamma(Distribution):
    """The distribution whose density is in proportion to x ** (concentration - 1) * exp(-rate * x)."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = dict.fromkeys(["concentration", "rate"], constraints.positive)
    support, has_rsample = constraints.nonnegative, True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return draws.clamp(min=limits(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        shape = self.concentration
        return shape * self.rate.log() + (shape - 1).xlogy(value) - self.rate * value - shape.lgamma()

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()


class Dirichlet(Distribution):
    """A distribution of probability vectors along the last dimension."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"concentration": constraints.positive}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: expected a vector of concentrations, got a 0-d tensor")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        # With every concentration below 1 each corner is a mode, and PyTorch gives the first.
        corner = (positions(self.event_shape[0]) == 0).to(self.concentration.dtype)
        excess = where((self.concentration < 1).all(-1, True), corner, (self.concentration - 1).clamp(min=0))
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # In double precision, since at small concentrations every part of a draw can underflow float32.
        parts = standard_gamma(self.concentration.double().expand(self._extended_shape(sample_shape)))
        bounds = limits(self.concentration.dtype)
        return (parts / parts.sum(-1, True)).to(self.concentration.dtype).clamp(bounds.tiny, 1 - bounds.eps / 2)

    def _log_normaliser(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _expected_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() - ((self.concentration - 1) * self._expected_logs()).sum(-1)


class Beta(Distribution):
    """The distribution on [0, 1] with a density like x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = dict.fromkeys(
        ["concentration1", "concentration0"], constraints.positive
    )
    support, has_rsample = constraints.unit_interval, True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _pair(self) -> Dirichlet:
        """The distribution of (x, 1 - x)."""
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._pair.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._pair.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pair.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._pair.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._pair.entropy()


class StudentT(Distribution):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support, has_rsample = constraints.real, True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(
        self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0, validate_args: bool | None = None
    ) -> None:
        self._set_up(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1.0)
        return where(self.df > 2, finite, where(self.df > 1, math.inf, math.nan))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        half = self.df.expand(self._extended_shape(sample_shape)) / 2
        return self.loc + self.scale * randn_like(half) * (standard_gamma(half) / half).rsqrt()

    def _log_normaliser(self) -> Tensor:
        return (self.scale * (self.df * math.pi).sqrt()).log() + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return (self.df + 1) / -2 * (z.square() / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_normaliser() + power * (power.digamma() - (self.df / 2).digamma())
