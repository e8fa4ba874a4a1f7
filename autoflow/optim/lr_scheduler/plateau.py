"""A schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from autoflow.optim.lr_scheduler.base import LRScheduler, per_group
from autoflow.optim.optimizer import Optimizer, require


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when the metric given to `step` has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer, 0)
        require(self, factor < 1, f"factor={factor} must be below 1")
        require(self, mode in ("min", "max"), f"mode={mode!r} must be min or max")
        require(self, threshold_mode in ("rel", "abs"), f"threshold_mode={threshold_mode!r} must be rel or abs")
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self._min_lr, self.min_lrs = min_lr, per_group(self, optimizer, "min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return sign * metric > sign * bar

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take note of the latest value of the metric."""
        metric, rates = float(metrics), self._rates()
        if len(rates) != len(self.min_lrs):  # a group has been added
            self.min_lrs = per_group(self, self.optimizer, "min_lr", self._min_lr)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            lowered = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)


__all__ = ["ReduceLROnPlateau"]
