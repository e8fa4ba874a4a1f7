"""Clip gradients, all of them in one op."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import maximum, minimum
from autoflow.ops.creation import zeros

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    """Each once, even if its parameter is listed twice."""
    return list({id(g): g for parameter in _listed(parameters) if (g := parameter.grad) is not None}.values())


@composite(differentiable=False)
def _total_norm(*tensors: Tensor, order: float) -> Tensor:
    """Summed in float64, where the square of no float32 overflows."""
    sizes = [tensor.double().abs() for tensor in tensors if tensor.numel()] or [zeros((), dtype=dtypes.float64)]
    if math.isinf(order):
        extremes = [size.amax() if order > 0 else size.amin() for size in sizes]
        norm = functools.reduce(maximum if order > 0 else minimum, extremes)
    else:
        norm = functools.reduce(Tensor.add, [(size**order).sum() for size in sizes]) ** (1 / order)  # type: ignore[attr-defined]
    return norm.to(functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in tensors)))


def _norm_of(op: str, tensors: Sequence[Tensor], norm_type: float | str, error_if_nonfinite: bool) -> Tensor:
    if not float(norm_type):
        raise ValueError(f"{op}: norm_type=0 does not measure size: use a positive order, or inf")
    norm = apply(_total_norm, tensors, (float(norm_type),)) if tensors else zeros(())
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"{op}: the total norm is {norm.item()}, non-finite: error_if_nonfinite=False allows that")
    return norm


def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of some tensors, as if they were one vector."""
    return _norm_of("get_total_norm", _listed(tensors), norm_type, error_if_nonfinite)


@composite(differentiable=False)
def _shrink(limit: Tensor, norm: Tensor, *gradients: Tensor) -> None:
    factor = (limit / (norm + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.copy_(gradient * factor)


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients, whose norm is `total_norm`, down to `max_norm` if it is above that."""
    apply(_shrink, (float(max_norm), total_norm, *_gradients(parameters)))


def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float | str = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale the gradients, as if they were one vector, to a norm of at most `max_norm`. Return the norm they had."""
    gradients = _gradients(parameters)
    norm = _norm_of("clip_grad_norm_", gradients, norm_type, error_if_nonfinite)
    apply(_shrink, (float(max_norm), norm, *gradients))
    return norm


@composite(differentiable=False)
def _clip(limit: Tensor, *gradients: Tensor) -> None:
    for gradient in gradients:
        gradient.copy_(gradient.clamp(-limit, limit))


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    apply(_clip, (float(clip_value), *_gradients(parameters)))
