"""What all schedulers share."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.optim.optimizer import Optimizer, require


def per_group(scheduler: object, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """A setting for each of the optimizer's groups, from one for all or from a list of them."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(scheduler, len(values) == count, f"{name} has {len(values)} values for {count} groups: give one each")
    return values


class LRScheduler:
    """Sets an optimizer's learning rates at each `step()`. A subclass defines `get_lr`.

    `last_epoch` counts the steps, and `base_lrs` holds each group's rate at the start.
    """

    _not_saved: tuple[str, ...] = ("optimizer", "_get_lr_called_within_step")
    _get_lr_called_within_step = True  # subclasses written for PyTorch read this, and warn if it is false

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer, last_epoch)
        for group in optimizer.param_groups:
            resumable = last_epoch == -1 or "initial_lr" in group
            require(self, resumable, f"cannot resume at last_epoch={last_epoch}: load the optimizer's state first")
            group.setdefault("initial_lr", float(group["lr"]))
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._initial_step(last_epoch)

    def _initial_step(self, last_epoch: int = -1) -> None:
        """Take the first step, as a new scheduler does."""
        self.last_epoch, self._step_count = last_epoch, 0
        self.step()

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):  # groups may have been added since
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Each group's rate for step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(): define one")

    def _after_jump(self) -> list[float]:
        """`get_lr`, for when the optimizer's rates are not those of the step before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go to the next step, or to step `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        resumed = self._step_count == 1 and self.last_epoch > 0
        self._set_rates(self._after_jump() if resumed or epoch is not None else self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the position, without the optimizer or any functions."""
        return {name: copy.copy(value) for name, value in vars(self).items() if name not in self._not_saved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave. The rates themselves come back with the optimizer's state."""
        vars(self).update({name: copy.copy(v) for name, v in state_dict.items() if name not in self._not_saved})


_LRScheduler = LRScheduler

__all__ = ["LRScheduler", "_LRScheduler"]
