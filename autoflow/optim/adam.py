"""Adam (Kingma and Ba, 2015), and AdamW with its decoupled weight decay (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from typing import Any, Unpack

from autoflow.autograd.dispatch import apply
from autoflow.core.tensor import Tensor
from autoflow.hot import hot
from autoflow.ops.arithmetic import maximum
from autoflow.ops.joining import stack
from autoflow.optim.optimizer import (
    Group,
    Hints,
    Optimizer,
    Parameters,
    in_batches,
    new_counter,
    new_state,
    require,
    require_non_negative,
)
from autoflow.optim.rules import debiasing, decayed, update_op


def adam_settings(
    optimizer: Optimizer, lr: float | Tensor, betas: tuple[float, float], eps: float, decay: float, maximize: bool
) -> Group:
    """The checked settings that Adam and its relatives share."""
    require_non_negative(optimizer, lr=lr, eps=eps, weight_decay=decay)
    valid = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
    require(optimizer, valid, f"betas={betas} must be two numbers, each at least 0 and below 1")
    return {"lr": lr, "betas": betas, "eps": eps, "weight_decay": decay, "maximize": maximize}


@update_op
def _adam(
    lr: Tensor, beta1: Tensor, beta2: Tensor, eps: Tensor, decay: Tensor | None, *tensors: Tensor,
    amsgrad: bool, decoupled: bool, maximize: bool,
) -> None:  # fmt: skip
    batches = list(in_batches(tensors, 5 + amsgrad))
    steps = stack([step.add_(1).reshape(()) for _, _, step, *_ in batches])
    rates, scales = lr / debiasing(beta1, steps), debiasing(beta2, steps).rsqrt()
    for (parameter, gradient, _, mean, square, *largest), rate, scale in zip(batches, rates, scales, strict=True):
        value, slope = decayed(parameter, gradient, lr, decay, decoupled, maximize)
        mean.copy_(mean + (slope - mean) * (1 - beta1))
        square.copy_(square * beta2 + slope * slope * (1 - beta2))
        spread = largest[0].copy_(maximum(largest[0], square)) if amsgrad else square
        parameter.copy_(value - mean * rate / (spread.sqrt() * scale + eps))


class Adam(Optimizer):
    """Steps along a running mean of the gradients, scaled by the root of a running mean of their squares."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        own = {"amsgrad": amsgrad, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, adam_settings(self, lr, betas, eps, weight_decay, maximize) | own, **hints)

    @hot
    def _update(self, group: Group, parameters: list[Tensor], /) -> None:
        beta1, beta2 = group["betas"]
        operands = [group["lr"], beta1, beta2, group["eps"], group["weight_decay"] or None]
        amsgrad = bool(group["amsgrad"])
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state.update(step=new_counter(), exp_avg=new_state(parameter), exp_avg_sq=new_state(parameter))
            operands += parameter, parameter._grad, state["step"], state["exp_avg"], state["exp_avg_sq"]
            if amsgrad:
                if "max_exp_avg_sq" not in state:
                    state["max_exp_avg_sq"] = new_state(parameter)
                operands.append(state["max_exp_avg_sq"])
        apply(_adam, operands, (amsgrad, group["decoupled_weight_decay"], group["maximize"]))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, not through their gradients."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)
