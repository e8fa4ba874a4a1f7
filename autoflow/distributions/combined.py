"""The distributions that combine others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from autoflow.autograd.modes import no_grad
from autoflow.core import sizes
from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.discrete import Categorical
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.utils import summed_over_last


class Independent(Distribution):
    """Another distribution, with the last dimensions of its batch counted as part of each event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(f"Independent: a batch of {tuple(batch)} has no {reinterpreted_batch_ndims} dimensions")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        if base_distribution.support is not None:
            self.support = constraints.independent(base_distribution.support, reinterpreted_batch_ndims)
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return summed_over_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return summed_over_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        result = super().expand(batch_shape)
        result.base_dist = self.base_dist.expand((*batch_shape, *self.event_shape[: self.reinterpreted_batch_ndims]))
        return result

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """A draw from one of the components along the last dimension of a batch, chosen by a `Categorical`."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        weights, components = mixture_distribution.logits.shape, component_distribution.batch_shape
        if sizes.differ(weights[-1:], components[-1:]):
            raise ValueError(f"MixtureSameFamily: {tuple(weights)} weights do not suit {tuple(components)} components")
        batch = sizes.broadcast("MixtureSameFamily", weights, components)[:-1]
        super().__init__(batch, component_distribution.event_shape, validate_args)
        self._axis = -1 - len(self.event_shape)
        """Where the components lie in their own samples."""

    def _before_events(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *[1] * len(self.event_shape))

    def _averaged(self, x: Any) -> Tensor:
        return (self._before_events(self.mixture_distribution.probs) * x).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._averaged(components.variance + (components.mean - self.mean.unsqueeze(self._axis)).square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            spread = self.expand(self.batch_shape)
            chosen = self._before_events(spread.mixture_distribution.sample(sample_shape).unsqueeze(-1))
            draws = spread.component_distribution.sample(sample_shape)
            return draws.take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        result, components = super().expand(batch_shape), self.component_distribution
        result.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        result.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        return result
