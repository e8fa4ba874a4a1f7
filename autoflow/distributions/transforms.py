"""Invertible maps with known Jacobians, and the distributions that they make of others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from autoflow.autograd.modes import no_grad
from autoflow.core import sizes
from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.continuous import Normal
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.utils import limits, summed_over_last
from autoflow.ops.elementwise import Operand


class Transform:
    """An invertible map. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With a `cache_size` of 1 it remembers its last pair, so that the inverse of a saturated result is exact.
    """

    bijective = True
    domain: Constraint = constraints.real
    codomain: Constraint = constraints.real

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"Transform: the cache_size is {cache_size}: use 0 or 1")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = (None, None)

    @property
    def event_dim(self) -> int:
        """How many last dimensions the map mixes."""
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _Inverse(self)

    def __call__(self, x: Tensor) -> Tensor:
        return self._last[1] if x is self._last[0] else self._remembered(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._last[0] if y is self._last[1] else self._remembered(self._inverse(y), y)[0]

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._last = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}: define _call()")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}: define _inverse()")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx|, given both `x` and its image `y`."""
        raise NotImplementedError(f"{type(self).__name__}: define log_abs_det_jacobian()")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the image of a tensor of this shape."""
        return shape


class _Inverse(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._forward, self.domain, self.codomain = transform, transform.codomain, transform.domain

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._forward.forward_shape(shape)


class ExpTransform(Transform):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(y: Tensor) -> Tensor:
    return y.clamp(limits(y.dtype).tiny, 1 - limits(y.dtype).eps)


def _log_sigmoid_slope(x: Tensor) -> Tensor:
    return -x.logaddexp(0.0) - (-x).logaddexp(0.0)


class SigmoidTransform(Transform):
    """y = sigmoid(x), kept clear of 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_sigmoid_slope(x)


class TanhTransform(Transform):
    """y = tanh(x). Give it `cache_size=1`, since a result that rounds to 1 has no finite inverse."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_sigmoid_slope(2 * x) + math.log(4)


class SoftplusTransform(Transform):
    """y = log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.logaddexp(0.0)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -(-x).logaddexp(0.0)


class AffineTransform(Transform):
    """y = loc + scale * x."""

    def __init__(self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return summed_over_last(scale.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return sizes.broadcast("AffineTransform", shape, *(getattr(x, "shape", ()) for x in (self.loc, self.scale)))


class ComposeTransform(Transform):
    """Several transforms, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = list(parts)
        if parts:
            rank = max(part.event_dim for part in parts)
            self.domain, self.codomain = (
                constraints.independent(end, rank - end.event_dim) for end in (parts[0].domain, parts[-1].codomain)
            )

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = x.new_zeros(x.shape[: x.ndim - self.event_dim])
        for part in self.parts:
            image = part(x)
            total = total + summed_over_last(part.log_abs_det_jacobian(x, image), self.event_dim - part.event_dim)
            x = image
        return total

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape


class TransformedDistribution(Distribution):
    """The distribution of another's draws after one transform or several."""

    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        self._whole, base = ComposeTransform(self.transforms), base_distribution
        shape, own = tuple(self._whole.forward_shape(base._extended_shape())), len(base.event_shape)
        rank = max(self._whole.event_dim, own)
        if rank > len(shape):
            raise ValueError(f"TransformedDistribution: the transforms need {rank} dimensions, more than {shape} has")
        self.base_dist = base if shape == base._extended_shape() else base.expand(shape[: len(shape) - own])
        self.has_rsample, self.support = base.has_rsample, self._whole.codomain if self.transforms else base.support
        super().__init__(shape[: len(shape) - rank], shape[len(shape) - rank :], validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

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
