"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.autograd.modes import enable_grad, no_grad
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.ops.joining import cat
from autoflow.optim.line_search import StrongWolfe, Trial
from autoflow.optim.optimizer import Group, Optimizer, Parameters, require, require_non_negative, require_positive

_LEAST_CURVATURE = 1e-10
_LEAST_MOVE = 1e-9
"""A line search ends when its choices differ by less than this in every parameter."""


@composite(differentiable=False)
def _lbfgs_newer(direction: Tensor, move: Tensor, change: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
    share = (move * direction).sum() * inverse
    return direction - change * share, share


@composite(differentiable=False)
def _lbfgs_older(direction: Tensor, move: Tensor, change: Tensor, inverse: Tensor, share: Tensor) -> Tensor:
    return direction + move * (share - (change * direction).sum() * inverse)


@composite(differentiable=False)
def _lbfgs_move(origin: Tensor, direction: Tensor, length: Tensor, *parameters: Tensor) -> None:
    parts = (origin + direction * length).split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.reshape(parameter.shape))


@composite(differentiable=False)
def _flattened(*tensors: Tensor) -> Tensor:
    flat = cat([tensor.reshape(-1) for tensor in tensors])
    return flat.to(dtypes.computed_as(flat.dtype))


def _dot(first: Tensor, second: Tensor) -> float:
    return (first * second).sum().item()


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss with no noise. One `step(closure)` makes up to `max_iter` iterations.

    The closure clears the gradients, computes the loss, calls `backward()` and returns the loss. Give it to `jit`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        require_non_negative(self, lr=lr)
        require_positive(self, history_size=history_size)
        require(self, line_search_fn in (None, "strong_wolfe"), f"line_search_fn={line_search_fn!r}: use strong_wolfe")
        settings = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change, "history_size": history_size,
            "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, settings)

    def add_param_group(self, param_group: Group) -> None:
        require(self, not self.param_groups, "all parameters move along one direction: give them as one group")
        super().add_param_group(param_group)

    def _gradient(self) -> Tensor:
        return apply(_flattened, [p.new_zeros(p.shape) if p.grad is None else p.grad for p in self._parameters()])

    def _direction(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        """Add the last move to the history, and apply the inverse Hessian that this implies (two-loop recursion)."""
        if "d" not in state:
            state.update(old_stps=[], old_dirs=[], ro=[], H_diag=1.0)
            return -gradient
        move, change = state["d"] * state["t"], gradient - state["prev_flat_grad"]
        if (curvature := _dot(change, move)) > _LEAST_CURVATURE:
            for name, newest in (("old_stps", move), ("old_dirs", change), ("ro", 1 / curvature)):
                state[name] = [*state[name], newest][-self.param_groups[0]["history_size"] :]
            state["H_diag"] = curvature / (_dot(change, change) or math.inf)
        history = list(zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True))
        direction, shares = -gradient, []
        for entry in reversed(history):
            direction, share = apply(_lbfgs_newer, (direction, *entry))
            shares.append(share)
        direction = direction * state["H_diag"]
        for entry in history:
            direction = apply(_lbfgs_older, (direction, *entry, shares.pop()))
        return direction

    @no_grad
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate until a limit or a tolerance is met. Returns the loss from before the first iteration."""
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradients")
        group, parameters, closure = self.param_groups[0], self._parameters(), enable_grad(closure)
        state, tolerance = self.state[parameters[0]], group["tolerance_change"]
        first_loss = closure()
        loss, gradient = float(first_loss), self._gradient()
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]
        state["func_evals"] += 1
        state.setdefault("n_iter", 0)

        def evaluate(length: float) -> Trial:
            apply(_lbfgs_move, (origin, direction, length, *parameters))
            state["func_evals"] += 1
            value, slopes = float(closure()), self._gradient()
            return Trial(length, value, _dot(slopes, direction), slopes)

        for remaining in reversed(range(group["max_iter"])):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            origin, direction = apply(_flattened, parameters), self._direction(state, gradient)
            length = float(group["lr"])
            if not state["n_iter"]:  # no curvature is known yet, so the first move is kept short
                length /= max(1, gradient.abs().sum().item())
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=gradient)
            start, reach = Trial(0.0, loss, _dot(gradient, direction), gradient), _largest(direction)
            if start.slope > -tolerance or not reach:
                break
            if group["line_search_fn"]:
                budget = last_evaluation - state["func_evals"]
                end = StrongWolfe(evaluate, start, budget, _LEAST_MOVE / reach).search(length)
            elif remaining:
                end = evaluate(length)
            else:  # nothing would use the loss after the last move
                end = start._replace(length=length)
            apply(_lbfgs_move, (origin, direction, end.length, *parameters))
            state["t"], loss, gradient = end.length, end.loss, end.gradient
            stalled = reach * end.length <= tolerance or abs(loss - start.loss) < tolerance
            if stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss
