"""Optimizers that treat each element by itself: what they share, so that each is only its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import Op
from autoflow.core.tensor import Tensor
from autoflow.hot import hot
from autoflow.optim.optimizer import Group, Optimizer, in_batches, new_counter, new_state


def decayed(
    parameter: Tensor, gradient: Tensor, lr: Tensor, decay: Tensor | None, decoupled: bool, maximize: bool
) -> tuple[Tensor, Tensor]:
    """The value to step from and the slope to descend, in at least float32, with weight decay on one of them."""
    dtype = dtypes.computed_as(parameter.dtype)
    value, slope = parameter.to(dtype), (-gradient if maximize else gradient).to(dtype)
    if decay is None:
        return value, slope
    return (value * (1 - lr * decay), slope) if decoupled else (value, slope + value * decay)


def debiasing(beta: Tensor, step: Tensor) -> Tensor:
    """1 - beta ** step."""
    return -(beta.log() * step.double()).expm1()


def average_in(mean: Tensor, sample: Tensor, beta: Tensor) -> Tensor:
    """Move a running mean toward a sample, in place."""
    return mean.copy_(mean * beta + sample * (1 - beta))


def update_op(definition: Callable[..., None], name: str | None = None) -> Op:
    """A composite that updates parameters and their state in place."""
    label = (name or definition.__name__).lstrip("_")
    return Op(label, definition=definition, differentiable=False, flushes_denormals=True)


def update_rule(direction: Callable[..., Tensor]) -> Op:
    """The op that updates a group, from `direction(slope, step, *numbers, *state)`, which the rate then scales."""

    def update(
        lr: Tensor, decay: Tensor | None, *operands: Tensor, numbers: int, states: int, decoupled: bool, maximize: bool
    ) -> None:
        for parameter, gradient, step, *state in in_batches(operands[numbers:], 3 + states):
            value, slope = decayed(parameter, gradient, lr, decay, decoupled, maximize)
            parameter.copy_(value - direction(slope, step.add_(1), *operands[:numbers], *state) * lr)

    return update_op(update, direction.__name__)


class RuleOptimizer(Optimizer):
    """An optimizer whose `_update` calls `_follow`."""

    def _new_state(self, name: str, parameter: Tensor, group: Group) -> Tensor:
        return new_counter() if name == "step" else new_state(parameter)

    @hot
    def _follow(
        self, rule: Op, group: Group, parameters: list[Tensor], numbers: Sequence[Any], names: Sequence[str | None], /
    ) -> None:
        """Apply a rule to `numbers` and to each parameter's state of these `names`. It gets None for a name of None."""
        operands = [group["lr"], group["weight_decay"] or None]
        operands += numbers
        wanted = ("step", *names)
        for parameter in parameters:
            state = self.state[parameter]
            operands += parameter, parameter._grad
            for name in wanted:
                if name and name not in state:
                    state[name] = self._new_state(name, parameter, group)
                operands.append(state[name] if name else None)
        apply(rule, operands, (len(numbers), len(names), group.get("decoupled_weight_decay", False), group["maximize"]))
