"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Unpack

from autoflow.autograd.dispatch import apply
from autoflow.core.tensor import Tensor
from autoflow.hot import hot
from autoflow.optim.optimizer import (
    Group,
    Hints,
    Optimizer,
    Parameters,
    in_batches,
    new_state,
    require,
    require_non_negative,
)
from autoflow.optim.rules import decayed, update_op


@update_op
def _sgd(
    lr: Tensor, momentum: Tensor, dampening: Tensor | None, decay: Tensor | None, *tensors: Tensor,
    fresh: tuple[int, ...], nesterov: bool, maximize: bool,
) -> None:  # fmt: skip
    for number, (parameter, gradient, velocity) in enumerate(in_batches(tensors, 3)):
        value, change = decayed(parameter, gradient, lr, decay, decoupled=False, maximize=maximize)
        if velocity is not None:
            velocity.copy_(
                velocity * momentum + (change if dampening is None or number in fresh else change * (1 - dampening))
            )
            change = change + velocity * momentum if nesterov else velocity
        parameter.copy_(value - change * lr)


class SGD(Optimizer):
    """Gradient descent, with momentum, Nesterov's momentum and weight decay if asked."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        require_non_negative(self, lr=lr, momentum=momentum, weight_decay=weight_decay)
        require(self, not nesterov or (momentum > 0 and not dampening), "nesterov needs a momentum, and no dampening")
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, settings | {"nesterov": nesterov, "maximize": maximize}, **hints)

    @hot
    def _update(self, group: Group, parameters: list[Tensor], /) -> None:
        operands = [group["lr"], group["momentum"], group["dampening"] or None, group["weight_decay"] or None]
        fresh = []
        for number, parameter in enumerate(parameters):
            velocity = self.state[parameter].get("momentum_buffer") if group["momentum"] else None
            if group["momentum"] and (velocity is None or velocity._data.failed):
                velocity = new_state(parameter)
                if group["dampening"]:  # which spares the first gradient. Under jit, a failed step fails the clone too
                    velocity = velocity.clone()
                    fresh.append(number)
                self.state[parameter]["momentum_buffer"] = velocity
            operands += parameter, parameter._grad, velocity
        apply(_sgd, operands, (tuple(fresh), group["nesterov"], group["maximize"]))
