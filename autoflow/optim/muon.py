"""Muon (Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal."""

from __future__ import annotations

import math

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.optim.optimizer import Group, Optimizer, Parameters, in_batches, new_state, require, require_non_negative
from autoflow.optim.rules import average_in, decayed

_ADJUSTMENTS = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _orthogonalised(matrix: Tensor, a: Tensor, b: Tensor, c: Tensor, eps: Tensor, steps: int) -> Tensor:
    """Newton-Schulz iterations, which push every singular value toward 1."""
    if matrix.shape[0] > matrix.shape[1]:  # the smaller Gram matrix is the cheaper
        return _orthogonalised(matrix.T, a, b, c, eps, steps).T
    matrix = matrix / matrix.square().sum().sqrt().clamp_min(eps)
    for _ in range(steps):
        gram = matrix @ matrix.T
        matrix = matrix * a + (gram * b + gram @ gram * c) @ matrix
    return matrix


@composite(differentiable=False)
def _muon(
    lr: Tensor, decay: Tensor | None, momentum: Tensor, a: Tensor, b: Tensor, c: Tensor, eps: Tensor, *tensors: Tensor,
    nesterov: bool, steps: int, adjustment: str,
) -> None:  # fmt: skip
    for parameter, gradient, mean in in_batches(tensors, 3):
        value, slope = decayed(parameter, gradient, lr, decay, decoupled=True, maximize=False)
        average_in(mean, slope, momentum)
        change = _orthogonalised(slope.lerp(mean, momentum) if nesterov else mean, a, b, c, eps, steps)
        parameter.copy_(value - change * (lr * _ADJUSTMENTS[adjustment](*parameter.shape)))


class Muon(Optimizer):
    """For the matrices of hidden layers. Give biases and embeddings to another optimizer, such as AdamW."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        settings = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "eps": eps, "ns_steps": ns_steps}
        require_non_negative(self, **settings)
        require(self, len(ns_coefficients) == 3, f"ns_coefficients={ns_coefficients} must be three numbers")
        known = adjust_lr_fn is None or adjust_lr_fn in _ADJUSTMENTS
        require(self, known, f"adjust_lr_fn={adjust_lr_fn!r} must be one of {list(_ADJUSTMENTS)}")
        shaping = {"nesterov": nesterov, "ns_coefficients": ns_coefficients, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, settings | shaping)

    def _check(self, parameter: Tensor) -> None:
        require(self, parameter.ndim == 2, f"a {parameter._spec} is not a matrix: give it to another optimizer")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        operands = [
            group["lr"],
            group["weight_decay"] or None,
            group["momentum"],
            *group["ns_coefficients"],
            group["eps"],
        ]
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state["momentum_buffer"] = new_state(parameter)
            operands += parameter, parameter._grad, state["momentum_buffer"]
        apply(_muon, operands, (group["nesterov"], group["ns_steps"], group["adjust_lr_fn"] or "original"))
