"""Schedules made of others."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from autoflow.optim.lr_scheduler.base import LRScheduler
from autoflow.optim.lr_scheduler.plateau import ReduceLROnPlateau
from autoflow.optim.optimizer import Optimizer, require


class _Combined(LRScheduler):
    _not_saved = (*LRScheduler._not_saved, "_schedulers")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler], last_epoch: int) -> None:
        require(self, bool(schedulers), "there are no schedulers to combine")
        self._attach(optimizer or schedulers[0].optimizer, last_epoch)
        for scheduler in schedulers:
            require(self, scheduler.optimizer is self.optimizer, "the schedulers must all have the same optimizer")
            require(self, not isinstance(scheduler, ReduceLROnPlateau), "step a ReduceLROnPlateau by itself")
        self._schedulers = list(schedulers)

    def _reset_rates(self) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        theirs, ours = state_dict["_schedulers"], self._schedulers
        require(self, len(theirs) == len(ours), f"cannot load {len(theirs)} schedulers into {len(ours)}")
        super().load_state_dict(state_dict)
        for scheduler, state in zip(ours, theirs, strict=True):
            scheduler.load_state_dict(state)


class SequentialLR(_Combined):
    """Follows each scheduler in turn. At a milestone the next starts from its beginning."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers, last_epoch)
        needed = len(schedulers) - 1
        require(self, len(milestones) == needed, f"got {len(milestones)} milestones, but the schedulers need {needed}")
        self._milestones = list(milestones)
        self._initial_step(last_epoch)

    def _initial_step(self, last_epoch: int = -1) -> None:
        self._reset_rates()  # undo the first step that each scheduler took when it was made
        if last_epoch == -1:
            self._schedulers[0]._initial_step()
            self.last_epoch, self._last_lr = 0, self._rates()
        else:
            self.step(last_epoch + 1)

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        since = self.last_epoch - (self._milestones[turn - 1] if turn else 0)
        if epoch is None and since:
            self._schedulers[turn].step()
        else:
            self._schedulers[turn].step(since)
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps all its schedulers at once, so that their effects compound."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers, 0)

    def _initial_step(self, last_epoch: int = -1) -> None:
        self._reset_rates()
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self.last_epoch, self._last_lr = 0, self._rates()

    def step(self, epoch: int | None = None) -> None:
        if epoch is not None:  # the effects compound only step by step, so go through them from the start
            self._initial_step()
        for _ in range(1 if epoch is None else epoch):
            self.last_epoch += 1
            for scheduler in self._schedulers:
                scheduler.step()
        self._last_lr = self._rates()


__all__ = ["ChainedScheduler", "SequentialLR"]
