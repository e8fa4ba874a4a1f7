"""The base class of distributions."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from autoflow.autograd.modes import no_grad
from autoflow.core import sizes
from autoflow.core.sizes import Size
from autoflow.core.tensor import Tensor
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.utils import broadcast_all
from autoflow.ops.logic import require


class Distribution:
    """A batch of probability distributions over events of one shape.

    A sample has the shape `sample_shape + batch_shape + event_shape`. Unless `validate_args` is false, parameters
    and the values given to `log_prob` are checked; under `jit` a ValueError then comes at the next read.
    """

    has_rsample = False
    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}
    support: Any = None
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, parameter in self._stored_parameters().items():
                self._require(self.arg_constraints[name], parameter, name)

    def _stored_parameters(self) -> dict[str, Tensor]:
        """Those that were given, and those that have been derived from them so far."""
        return {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}

    def _set_up(self, validate_args: bool | None, **parameters: Any) -> None:
        """Initialise a distribution of scalars, whose parameters broadcast to the batch."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values, unless each is told."""
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    def _undefined(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{what}: {type(self).__name__} does not define it")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._undefined("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._undefined("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._undefined("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws without history."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise self._undefined("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at each value."""
        raise self._undefined("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw up to each value."""
        raise self._undefined("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._undefined("icdf")

    def entropy(self) -> Tensor:
        """The entropy of each distribution, in nats."""
        raise self._undefined("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, repeated to fill a batch shape."""
        result, rank = copy.copy(self), len(self.batch_shape)
        result._batch_shape = Size(batch_shape)
        for name, parameter in self._stored_parameters().items():
            vars(result)[name] = parameter.expand(*batch_shape, *parameter.shape[rank:])
        return result

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, constraint: Constraint, value: Tensor, what: str) -> None:
        with no_grad():
            require(constraint.check(value), ValueError, f"{type(self).__name__}: {what} must be {constraint}")

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        name, events = type(self).__name__, self.event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected a tensor as the value, got {type(value).__name__}")
        if sizes.differ(value.shape[max(value.ndim - len(events), 0) :], events):
            raise ValueError(f"{name}: a value of {tuple(value.shape)} does not end in the event shape {tuple(events)}")
        if (support := self.support) is not None:
            self._require(support, value, "the values")

    def __repr__(self) -> str:
        given = self._stored_parameters()
        listed = ", ".join(f"{name}: {x.item() if x.numel() == 1 else tuple(x.shape)}" for name, x in given.items())
        return f"{type(self).__name__}({listed})"
