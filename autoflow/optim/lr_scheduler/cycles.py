"""Schedules that rise and fall."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autoflow.optim.lr_scheduler.base import LRScheduler, per_group
from autoflow.optim.lr_scheduler.factors import half_cosine
from autoflow.optim.optimizer import Optimizer, require, require_positive

PerGroup = float | Sequence[float]


def _between(starts: Sequence[float], ends: Sequence[float], share: float) -> list[float]:
    return [start * (1 - share) + end * share for start, end in zip(starts, ends, strict=True)]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines from the base rate to `eta_min`: the first of `T_0` steps, and each next `T_mult` times as long.

    `step(epoch)` takes fractions.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require_positive(self, T_0=T_0)
        require(self, T_mult >= 1, f"T_mult={T_mult} must be at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        return _between([self.eta_min] * len(self.base_lrs), self.base_lrs, half_cosine(self.T_cur / self.T_i))


class _Cycling(LRScheduler):
    """A schedule that may move the momentum, or Adam's first beta, against the rate."""

    def _plan_momentum(self, optimizer: Optimizer, cycle: bool, base: PerGroup, most: PerGroup) -> None:
        has_one = "momentum" in optimizer.defaults or "betas" in optimizer.defaults
        require(self, has_one or not cycle, f"{type(optimizer).__name__} has no momentum: pass cycle_momentum=False")
        self.cycle_momentum = cycle
        self.base_momentums = per_group(self, optimizer, "base_momentum", base)
        self.max_momentums = per_group(self, optimizer, "max_momentum", most)

    def _lower_momentum(self, share: float) -> None:
        if not self.cycle_momentum:
            return
        momentums = _between(self.max_momentums, self.base_momentums, share)
        for group, momentum in zip(self.optimizer.param_groups, momentums, strict=False):
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class OneCycleLR(_Cycling):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to `final_div_factor` below where it began.

    Step it after every batch (Smith and Topin, 2017).
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        require(self, self.total_steps > 0, "give a positive total_steps, or both epochs and steps_per_epoch")
        require(self, 0 <= pct_start <= 1, f"pct_start={pct_start} must be from 0 to 1")
        require(self, anneal_strategy in ("cos", "linear"), f"anneal_strategy={anneal_strategy!r}: use cos or linear")
        self.pct_start, self.anneal_strategy, self.three_phase = pct_start, anneal_strategy, three_phase
        self._plan_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        for group, most in zip(optimizer.param_groups, per_group(self, optimizer, "max_lr", max_lr), strict=True):
            group.update(initial_lr=most / div_factor, max_lr=most, min_lr=most / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, peak = self.last_epoch, self.pct_start * self.total_steps - 1
        require(self, step <= self.total_steps, f"stepped {step} times, but total_steps is {self.total_steps}")
        # Each corner: its step, the group's setting that holds its rate, and how far the momentum is lowered there.
        corners = [(0.0, "initial_lr", 0), (peak, "max_lr", 1), (self.total_steps - 1.0, "min_lr", 0)]
        if self.three_phase:
            corners.insert(2, (2 * peak, "initial_lr", 0))
        phase = next((n for n in range(1, len(corners)) if step <= corners[n][0]), len(corners) - 1)
        (start, first, lowered), (end, last, to_lower) = corners[phase - 1 : phase + 1]
        share = (step - start) / (end - start) if end > start else 1.0
        share = 1 - half_cosine(share) if self.anneal_strategy == "cos" else share
        self._lower_momentum(lowered + (to_lower - lowered) * share)
        groups = self.optimizer.param_groups
        return _between([group[first] for group in groups], [group[last] for group in groups], share)


class CyclicLR(_Cycling):
    """Triangles between `base_lr` and `max_lr`, whose height `mode` or `scale_fn` may shrink (Smith, 2015)."""

    _not_saved = (*LRScheduler._not_saved, "scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = ("triangular", "triangular2", "exp_range")
        require(self, mode in modes or scale_fn is not None, f"mode={mode!r} must be one of {modes}")
        self.step_size_up = step_size_up
        self.step_size_down = step_size_up if step_size_down is None else step_size_down
        require_positive(self, step_size_up=self.step_size_up, step_size_down=self.step_size_down)
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs = per_group(self, optimizer, "max_lr", max_lr)
        self._plan_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        for group, base in zip(optimizer.param_groups, per_group(self, optimizer, "base_lr", base_lr), strict=True):
            group["initial_lr"] = base
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        period = self.step_size_up + self.step_size_down
        cycles, step = divmod(self.last_epoch, period)
        height = min(step / self.step_size_up, (period - step) / self.step_size_down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode == "triangular2":
            height *= 0.5**cycles
        elif self.mode == "exp_range":
            height *= self.gamma**self.last_epoch
        self._lower_momentum(height)
        return _between(self.base_lrs, self.max_lrs, height)


__all__ = ["CosineAnnealingWarmRestarts", "CyclicLR", "OneCycleLR"]
