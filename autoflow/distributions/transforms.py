"""Invertible maps with known Jacobians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from autoflow.core import sizes
from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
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
        if x is self._last[0]:
            return self._last[1]
        y = self._call(x)
        self._remember(x, y)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if y is self._last[1]:
            return self._last[0]
        x = self._inverse(y)
        self._remember(x, y)
        return x

    def _remember(self, x: Tensor, y: Tensor) -> None:
        if self._cache_size:
            self._last = x, y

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
