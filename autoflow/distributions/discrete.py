"""Distributions of choices and counts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.utils import clamp_probs, lazy_property
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.elementwise import Operand
from autoflow.ops.random import bernoulli
from autoflow.ops.rearranging import broadcast_tensors
from autoflow.ops.sampling import multinomial, poisson


def _the_one_given(name: str, probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError(f"{name}: give either probs or logits")
    return {"probs": probs} if logits is None else {"logits": logits}


class Bernoulli(Distribution):
    """1 with the probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.boolean

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        self._set_up(validate_args, **_the_one_given("Bernoulli", probs, logits))

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of 1."""
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of the odds of 1."""
        return clamp_probs(self.probs).logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def _cross_entropy(self, ones: Tensor) -> Tensor:
        return ones * (-self.logits).logaddexp(0.0) + (1 - ones) * self.logits.logaddexp(0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -self._cross_entropy(value.to(self.logits.dtype))

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)


class _Choice(Distribution):
    """One of the positions of the last dimension, in proportion to `probs` or to `exp(logits)`."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"probs": constraints.simplex, "logits": constraints.real}
    _draws_vectors = False

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, weights),) = _the_one_given(type(self).__name__, probs, logits).items()
        if not weights.ndim:
            raise ValueError(f"{type(self).__name__}: expected a vector of {name}, got a 0-d tensor")
        vars(self)[name] = weights / weights.sum(-1, True) if logits is None else weights.log_softmax(-1)
        self._count = weights.shape[-1]
        super().__init__(weights.shape[:-1], weights.shape[-1:] if self._draws_vectors else (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of each choice."""
        return self.logits.exp()

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of each choice's probability."""
        return clamp_probs(self.probs).log()

    def _choose(self, sample_shape: Sequence[int]) -> Tensor:
        rows = self.probs.detach().reshape(math.prod(self.batch_shape), self._count)
        return multinomial(rows, math.prod(sample_shape), True).mT.reshape((*sample_shape, *self.batch_shape))

    def _log_prob_of(self, choices: Tensor) -> Tensor:
        logits, choices = broadcast_tensors(self.logits, choices.long().unsqueeze(-1))
        return logits.gather(-1, choices[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * where(self.logits == -math.inf, 0.0, self.logits)).sum(-1)


class Categorical(_Choice):
    """The number of a position of the last dimension, drawn in proportion to `probs` or to `exp(logits)`."""

    @property
    def support(self) -> Constraint:
        """The numbers of the choices."""
        return constraints.integer_interval(0, self._count - 1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of(value)


class OneHotCategorical(_Choice):
    """`Categorical`, with each choice as a one-hot vector."""

    support, _draws_vectors = constraints.one_hot, True

    def _encoded(self, choices: Tensor) -> Tensor:
        return (choices.unsqueeze(-1) == positions(self._count)).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encoded(self._choose(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of(value.argmax(-1))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, with an `rsample` that has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_Choice):
    """How often each position of the last dimension comes up in `total_count` draws of a `Categorical`."""

    _draws_vectors = True

    def __init__(
        self, total_count: int = 1, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count={total_count!r} must be one int for the whole batch")
        self.total_count, self.support = total_count, constraints.multinomial(total_count)
        super().__init__(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        choices = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        counts = choices.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, choices, choices.new_ones(choices.shape)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        counts = value.to(self.logits.dtype)
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + (counts * where((counts == 0) & (self.logits == -math.inf), 0.0, self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        raise self._undefined("entropy")


class Poisson(Distribution):
    """The number of events that come at a `rate`."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return value.xlogy(self.rate) - self.rate - (value + 1).to(self.rate.dtype).lgamma()
