"""Adam's relatives."""

from __future__ import annotations

import math
from typing import Unpack

from autoflow.core import dtypes
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import maximum, where
from autoflow.optim.adam import adam_settings
from autoflow.optim.optimizer import Group, Hints, Parameters, new_counter, require_non_negative
from autoflow.optim.rules import RuleOptimizer, average_in, debiasing, update_rule


@update_rule
def _adamax(
    slope: Tensor, step: Tensor, beta1: Tensor, beta2: Tensor, eps: Tensor, mean: Tensor, peak: Tensor
) -> Tensor:
    peak.copy_(maximum(peak * beta2, slope.abs() + eps))
    return average_in(mean, slope, beta1) / peak / debiasing(beta1, step)


class Adamax(RuleOptimizer):
    """Adam that scales by a fading maximum of the gradients' sizes (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        super().__init__(params, adam_settings(self, lr, betas, eps, weight_decay, maximize), **hints)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        self._follow(_adamax, group, parameters, (*group["betas"], group["eps"]), ("exp_avg", "exp_inf"))


@update_rule
def _nadam(
    slope: Tensor, step: Tensor, beta1: Tensor, beta2: Tensor, eps: Tensor, fading: Tensor,
    mean: Tensor, square: Tensor, product: Tensor,
) -> Tensor:  # fmt: skip
    now, coming = (beta1 * (1 - 0.5 * ((step.double() + ahead) * fading * math.log(0.96)).exp()) for ahead in (0, 1))
    so_far = product.mul_(now).double()
    look_ahead = slope * ((1 - now) / (1 - so_far)) + average_in(mean, slope, beta1) * (coming / (1 - so_far * coming))
    return look_ahead / ((average_in(square, slope * slope, beta2) / debiasing(beta2, step)).sqrt() + eps)


class NAdam(RuleOptimizer):
    """Adam with Nesterov's momentum (Dozat, 2016)."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        require_non_negative(self, momentum_decay=momentum_decay)
        own = {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, adam_settings(self, lr, betas, eps, weight_decay, maximize) | own, **hints)

    def _new_state(self, name: str, parameter: Tensor, group: Group) -> Tensor:
        if name == "mu_product":
            return new_counter(dtypes.computed_as(parameter.dtype), 1)
        return super()._new_state(name, parameter, group)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        numbers = *group["betas"], group["eps"], group["momentum_decay"]
        self._follow(_nadam, group, parameters, numbers, ("exp_avg", "exp_avg_sq", "mu_product"))


@update_rule
def _radam(
    slope: Tensor, step: Tensor, beta1: Tensor, beta2: Tensor, eps: Tensor, mean: Tensor, square: Tensor
) -> Tensor:
    seen, limit = debiasing(beta2, step), 2 / (1 - beta2.double()) - 1
    length = limit - 2 * step.double() * (1 - seen) / seen  # of the plain average that the running one resembles
    trust = ((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length) * seen).sqrt()
    scale = trust / (average_in(square, slope * slope, beta2).sqrt() + eps)
    return average_in(mean, slope, beta1) / debiasing(beta1, step) * where(length > 5, scale, 1.0)


class RAdam(RuleOptimizer):
    """Adam that holds back its scaling until enough gradients have been seen (Liu and others, 2020)."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        settings = adam_settings(self, lr, betas, eps, weight_decay, maximize)
        super().__init__(params, settings | {"decoupled_weight_decay": decoupled_weight_decay}, **hints)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        self._follow(_radam, group, parameters, (*group["betas"], group["eps"]), ("exp_avg", "exp_avg_sq"))
