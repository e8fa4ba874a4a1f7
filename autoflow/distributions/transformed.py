"""The distributions that transforms make of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from autoflow.autograd.modes import no_grad
from autoflow.core.tensor import Tensor
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.continuous import Normal
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.transforms import ComposeTransform, ExpTransform, Transform
from autoflow.distributions.utils import summed_over_last
from autoflow.ops.elementwise import Operand


class TransformedDistribution(Distribution):
    """The distribution of another's draws after one transform or several."""

    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, base = ComposeTransform(self.transforms), base_distribution
        shape = tuple(whole.forward_shape(base._extended_shape()))
        rank = max(whole.event_dim, len(base.event_shape))
        if rank > len(shape):
            raise ValueError(f"TransformedDistribution: the transforms need {rank} dimensions, more than {shape} has")
        if shape != base._extended_shape():
            base = base.expand(shape[: len(shape) - len(base.event_shape)])
        self.base_dist, self.has_rsample = base, base.has_rsample
        super().__init__(shape[: len(shape) - rank], shape[len(shape) - rank :], validate_args)

    @property
    def support(self) -> Constraint:
        """What the last transform can give."""
        return self.transforms[-1].codomain if self.transforms else self.base_dist.support

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        rank, terms = len(self.event_shape), []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            terms.append(-summed_over_last(transform.log_abs_det_jacobian(source, value), rank - transform.event_dim))
            value = source
        return sum(terms, summed_over_last(self.base_dist.log_prob(value), rank - len(self.base_dist.event_shape)))

    def expand(self, batch_shape: Sequence[int]) -> Self:
        result = super().expand(batch_shape)
        result.base_dist = self.base_dist.expand((*batch_shape, *self.base_dist.batch_shape[len(self.batch_shape) :]))
        return result


class LogNormal(TransformedDistribution):
    """The distribution of exp(x), for a normal x with the mean `loc` and the deviation `scale`."""

    base_dist: Normal

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the logarithm."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the logarithm."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
