"""Schedules that scale the rate by a function of the step."""

from __future__ import annotations

import collections
import math
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from autoflow.optim.lr_scheduler.base import LRScheduler, per_group
from autoflow.optim.optimizer import Optimizer, require, require_positive


def half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class _Scaling(LRScheduler):
    """The rate is `_factor(step)` of the way from `eta_min` to the base rate.

    A step scales the current rate by the factor's change, so several schedules, and edits by hand, compound.
    """

    eta_min = 0.0

    def _factor(self, step: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        factor, floor = self._factor(self.last_epoch), self.eta_min
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1.0
        if factor == before:
            return self._rates()
        if before:
            return [floor + (rate - floor) * (factor / before) for rate in self._rates()]
        return [rate + (base - floor) * factor for rate, base in zip(self._rates(), self.base_lrs, strict=False)]

    def _after_jump(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._factor(self.last_epoch) for base in self.base_lrs]


class _Decaying(_Scaling):
    """The factor is a power of `gamma`. A step takes the change from the exponents, since the power underflows."""

    gamma: float

    def _decays(self, step: int) -> int:
        """How many times the rate has been multiplied by this step."""
        raise NotImplementedError

    def _factor(self, step: int) -> float:
        return self.gamma ** self._decays(step)

    def get_lr(self) -> list[float]:
        before = self._decays(self.last_epoch - 1) if self.last_epoch else 0
        return [rate * self.gamma ** (self._decays(self.last_epoch) - before) for rate in self._rates()]


class StepLR(_Decaying):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        require_positive(self, step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        return step // self.step_size


class MultiStepLR(_Decaying):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = collections.Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        milestones = collections.Counter(self.milestones)  # a loaded state may have a list
        return sum(count for milestone, count in milestones.items() if milestone <= step)


class ExponentialLR(_Decaying):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        return step


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(self, 0 <= factor <= 1, f"factor={factor} must be from 0 to 1")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1.0


class LinearLR(_Scaling):
    """Scales the rate by a factor that moves evenly from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 < start_factor <= 1, f"start_factor={start_factor} must be above 0 and at most 1")
        require(self, 0 <= end_factor <= 1, f"end_factor={end_factor} must be from 0 to 1")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        progress = min(step, self.total_iters) / max(self.total_iters, 1)
        return self.start_factor * (1 - progress) + self.end_factor * progress


class PolynomialLR(_Scaling):
    """Lowers the rate to 0 in `total_iters` steps, as a power of the share of them that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        require_positive(self, total_iters=total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return max(0, 1 - step / self.total_iters) ** self.power


class CosineAnnealingLR(_Scaling):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` steps. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        require_positive(self, T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return half_cosine(step / self.T_max)


class LambdaLR(LRScheduler):
    """The base rate times `lr_lambda(step)`. A list gives each group a function of its own."""

    _not_saved = (*LRScheduler._not_saved, "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group(self, optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Also holds the attributes of those functions that are objects."""
        saved = [
            None if isinstance(function, types.FunctionType) else dict(getattr(function, "__dict__", {}))
            for function in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": saved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        attributes = per_group(self, self.optimizer, "the loaded lr_lambdas", state_dict["lr_lambdas"])
        super().load_state_dict(state_dict)
        for function, saved in zip(self.lr_lambdas, attributes, strict=True):
            if saved:
                vars(function).update(saved)


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(step)` at every step."""

    def get_lr(self) -> list[float]:
        if (self.last_epoch, self._step_count) == (0, 1):  # at a SequentialLR's milestone, step 0 does multiply
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas, strict=False)]


__all__ = [
    "ConstantLR", "CosineAnnealingLR", "ExponentialLR", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR",
    "PolynomialLR", "StepLR",
]  # fmt: skip
