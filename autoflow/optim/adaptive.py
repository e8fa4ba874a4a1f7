"""Optimizers that scale each element's step by the size of its past gradients."""

from __future__ import annotations

from typing import Unpack

from autoflow.core.tensor import Tensor
from autoflow.optim.optimizer import Group, Hints, Parameters, new_state, require, require_non_negative
from autoflow.optim.rules import RuleOptimizer, average_in, update_rule


@update_rule
def _adagrad(slope: Tensor, step: Tensor, lr_decay: Tensor, eps: Tensor, total: Tensor) -> Tensor:
    return slope / (total.add_(slope * slope).sqrt() + eps) / (1 + (step.double() - 1) * lr_decay)


class Adagrad(RuleOptimizer):
    """Divides each step by the root of the sum of all squared gradients so far (Duchi, Hazan and Singer, 2011)."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        settings["initial_accumulator_value"] = initial_accumulator_value
        require_non_negative(self, **settings)
        super().__init__(params, settings | {"maximize": maximize}, **hints)

    def _new_state(self, name: str, parameter: Tensor, group: Group) -> Tensor:
        if name == "sum":
            return new_state(parameter, group["initial_accumulator_value"])
        return super()._new_state(name, parameter, group)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        self._follow(_adagrad, group, parameters, (group["lr_decay"], group["eps"]), ("sum",))


@update_rule
def _adadelta(slope: Tensor, step: Tensor, rho: Tensor, eps: Tensor, square: Tensor, past: Tensor) -> Tensor:
    change = slope * (past + eps).sqrt() / (average_in(square, slope * slope, rho) + eps).sqrt()
    average_in(past, change * change, rho)
    return change


class Adadelta(RuleOptimizer):
    """Scales each step by the size of recent steps over that of recent gradients (Zeiler, 2012)."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        settings = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        require_non_negative(self, **settings)
        require(self, rho <= 1, f"rho={rho} must be at most 1")
        super().__init__(params, settings | {"maximize": maximize}, **hints)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        self._follow(_adadelta, group, parameters, (group["rho"], group["eps"]), ("square_avg", "acc_delta"))


@update_rule
def _rmsprop(
    slope: Tensor, step: Tensor, alpha: Tensor, eps: Tensor, momentum: Tensor,
    square: Tensor, mean: Tensor | None, velocity: Tensor | None,
) -> Tensor:  # fmt: skip
    spread = average_in(square, slope * slope, alpha)
    if mean is not None:  # rounding can take the variance of a steady gradient below zero
        spread = (spread - average_in(mean, slope, alpha).square()).clamp_min(0)
    change = slope / (spread.sqrt() + eps)
    return change if velocity is None else velocity.copy_(velocity * momentum + change)


class RMSprop(RuleOptimizer):
    """Divides each step by the root of a running mean of the squared gradients, or if `centered` of their variance."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        require_non_negative(self, **settings)
        super().__init__(params, settings | {"centered": centered, "maximize": maximize}, **hints)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        names = (
            "square_avg",
            "grad_avg" if group["centered"] else None,
            "momentum_buffer" if group["momentum"] else None,
        )
        self._follow(_rmsprop, group, parameters, (group["alpha"], group["eps"], group["momentum"]), names)
