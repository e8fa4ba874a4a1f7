"""Normalisation layers' arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.sizes import differ, known
from autoflow.core.tensor import Tensor
from autoflow.kernels.lanes import Lanes
from autoflow.ops.checks import require_floating
from autoflow.ops.elementary import rsqrt
from autoflow.ops.elementwise import elementwise
from autoflow.ops.reductions import count_along, var_mean


def _by_channel(values: Tensor, rank: int) -> Tensor:
    return values.reshape(1, -1, *[1] * (rank - 2))


def _sum_like(x: Tensor, model: Tensor) -> Tensor:
    return x.sum_to_size(model.shape)


@elementwise(lambda g, scale: g * scale, lambda g, scale: -g * scale, lambda g, x, centre: g * (x - centre))
def _scaled_gap(x: Lanes, centre: Lanes, scale: Lanes) -> Lanes:
    """(x - centre) * scale as one op, so that no plan stores the difference to share it between passes."""
    return (x - centre) * scale


def _gain(variance: Tensor, weight: Tensor | None, eps: Tensor) -> Tensor:
    return rsqrt(variance + eps) if weight is None else rsqrt(variance + eps) * _by_channel(weight, variance.ndim)


def _batch_norm_gradient(
    g: Tensor, x: Tensor, variance: Tensor, mean: Tensor, weight: Tensor | None, eps: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    gain = _gain(variance, weight, eps)
    total, weighted = _sum_like(g, mean), _sum_like(_scaled_gap(x, mean, g), mean)
    return [
        g * gain if needed[0] else None,
        weighted * gain / (variance + eps) * -0.5,
        -total * gain,
        (weighted * rsqrt(variance + eps)).reshape(-1),
        total.reshape(-1),
    ]


@composite(_batch_norm_gradient)
def _batch_norm(
    x: Tensor, variance: Tensor, mean: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Tensor
) -> Tensor:
    scaled = _scaled_gap(x, mean, _gain(variance, weight, eps))
    return (scaled if bias is None else scaled + _by_channel(bias, x.ndim)).to(x.dtype)


@composite(writes=[0])
def _track(running: Tensor, batch: Tensor, momentum: Tensor, factor: Tensor) -> None:
    running.copy_(running * (1 - momentum) + batch.reshape(-1) * factor * momentum)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (N, C, ...) by the batch's statistics, updating the running ones, or by those."""
    given = [tensor for tensor in (running_mean, running_var, weight, bias) if tensor is not None]
    if input.ndim < 2 or any(differ(tensor.shape, input.shape[1:2]) for tensor in given):
        shapes = [tuple(tensor.shape) for tensor in given]
        raise RuntimeError(
            f"batch_norm: got {tuple(input.shape)} with statistics and weights of {shapes}: give one per channel"
        )
    require_floating("batch_norm", *(x._spec.fresh(dtypes.computed_as(x.dtype)) for x in (input, *given)))
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("batch_norm: outside training it needs running_mean and running_var")
        # Copies, since a later training step may update the statistics before this one's backward pass.
        variance, mean = (_by_channel(x.detach().clone(), input.ndim) for x in (running_var, running_mean))
        return apply(_batch_norm, (input, variance, mean, weight, bias, eps))
    axes = (0, *range(2, input.ndim))
    count = count_along(input, axes)
    if known(count) and count < 2:
        raise ValueError(
            f"batch_norm: {tuple(input.shape)} has under two values per channel to train on: use a larger batch"
        )
    variance, mean = var_mean(input, axes, keepdim=True, correction=0)
    for running, batch, factor in ((running_mean, mean, 1.0), (running_var, variance, count / (count - 1))):
        if running is not None:
            apply(_track, (running, batch, momentum, factor))
    return apply(_batch_norm, (input, variance, mean, weight, bias, eps))
