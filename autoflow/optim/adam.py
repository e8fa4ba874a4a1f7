"""Adam (Kingma and Ba, 2015), and AdamW with its decoupled weight decay (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import maximum
from autoflow.optim.optimizer import (
    Group,
    Optimizer,
    Parameters,
    in_batches,
    new_counter,
    new_state,
    require,
    require_non_negative,
)


def _debiasing(beta: Tensor, step: Tensor) -> Tensor:
    """1 - beta ** step."""
    return -(beta.log() * step.double()).expm1()


@composite(differentiable=False)
def _adam(
    lr: Tensor, beta1: Tensor, beta2: Tensor, eps: Tensor, decay: Tensor | None, *tensors: Tensor,
    amsgrad: bool, decoupled: bool, maximize: bool,
) -> None:  # fmt: skip
    for parameter, gradient, step, mean, square, *largest in in_batches(tensors, 5 + amsgrad):
        step.add_(1)
        rate, scale = lr / _debiasing(beta1, step), _debiasing(beta2, step).rsqrt()
        value, slope = parameter.to(mean.dtype), gradient.to(mean.dtype)
        slope = -slope if maximize else slope
        if decay is not None and decoupled:
            value = value * (1 - lr * decay)
        elif decay is not None:
            slope = slope + value * decay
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
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        require_non_negative(self, lr=lr, eps=eps, weight_decay=weight_decay)
        require(self, all(0 <= beta < 1 for beta in betas), f"betas={betas} must each be at least 0 and below 1")
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, settings | {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        operands = [group["lr"], *group["betas"], group["eps"], group["weight_decay"] or None]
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
