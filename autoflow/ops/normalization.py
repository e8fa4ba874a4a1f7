"""Normalisation layers' arithmetic, and the distances between vectors that rest on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, as_shape, axis_of, broadcast, differ, known, replaced
from autoflow.core.spec import Spec
from autoflow.core.tensor import Proxy, Tensor
from autoflow.kernels.lanes import Lanes
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.elementary import rsqrt
from autoflow.ops.elementwise import elementwise
from autoflow.ops.reductions import Dims, count_along, moments_gradient, var_mean
from autoflow.ops.remembering import remembered, specs_of
from autoflow.ops.windows import window_sums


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


@composite(lambda g, x, x_spec, out, axes: moments_gradient(g, x, x_spec, out, axes, 0))
def _batch_moments(x: Tensor, *, axes: Shape) -> tuple[Tensor, Tensor]:
    """The variance and the mean in one pass: of the gaps from one sample, whose squares are exact in float64."""
    if x.dtype is dtypes.float64 or isinstance(x, Proxy):  # a Graph would differentiate the float64 arithmetic
        return var_mean(x, axes, keepdim=True, correction=0)
    sample = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))].float()
    gaps = (x.float() - sample).double()
    shift = gaps.mean(axes, True)
    return (gaps.square().mean(axes, True) - shift.square()).to(x.dtype), (sample + shift).to(x.dtype)


@composite(writes=[0])
def _track(running: Tensor, batch: Tensor, momentum: Tensor, factor: Tensor) -> None:
    running.copy_(running * (1 - momentum) + batch.reshape(-1) * factor * momentum)


def _require_alike(op: str, *specs: Spec | None) -> None:
    """16-bit inputs may have float32 weights."""
    require_floating(op, *(x.fresh(dtypes.computed_as(x.dtype)) for x in specs if x))


@remembered
def _beside_channels(op: str, input: Spec, *others: Spec | None) -> tuple[Shape, int]:
    """The axes of (N, C, ...) other than C, and how many values they hold. The `others` need one for each channel."""
    shapes = [tuple(spec.shape) for spec in others if spec]
    if input.ndim < 2 or any(differ(shape, input.shape[1:2]) for shape in shapes):
        raise RuntimeError(
            f"{op}: got {tuple(input.shape)} with statistics and weights of {shapes}: give one per channel"
        )
    _require_alike(op, input, *others)
    axes = (0, *range(2, input.ndim))
    return axes, count_along(input, axes)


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
    axes, count = _beside_channels("batch_norm", *specs_of((input, running_mean, running_var, weight, bias)))
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("batch_norm: outside training it needs running_mean and running_var")
        # Copies, since a later training step may update the statistics before this one's backward pass.
        variance, mean = (_by_channel(x.detach().clone(), input.ndim) for x in (running_var, running_mean))
        return apply(_batch_norm, (input, variance, mean, weight, bias, eps))
    if known(count) and count < 2:
        raise ValueError(
            f"batch_norm: {tuple(input.shape)} has under two values per channel to train on: use a larger batch"
        )
    variance, mean = apply(_batch_moments, (input,), (axes,))
    for running, batch, factor in ((running_mean, mean, 1.0), (running_var, variance, count / (count - 1))):
        if running is not None:
            apply(_track, (running, batch, momentum, factor))
    return apply(_batch_norm, (input, variance, mean, weight, bias, eps))


def _average(x: Tensor, axes: Shape, groups: int | None) -> Tensor:
    """The mean along some axes, and over each of some groups of channels if they are given.

    The result has a value for every channel: loops over a channels-last image would otherwise be one group long.
    """
    mean = x.mean(axes, True) if axes else x
    if groups is None:
        return mean
    grouped = mean.reshape(x.shape[0], groups, x.shape[1] // groups)
    return grouped.mean(2, True).expand(grouped.shape).reshape(mean.shape)


def _standardized(x: Tensor, eps: Tensor, axes: Shape, centred: bool, groups: int | None) -> tuple[Tensor, Tensor]:
    """x with a mean square of 1 along some axes, in a dtype fit for summing, and the factor that made it so."""
    wide = x.to(dtypes.computed_as(x.dtype))
    gap = wide - _average(wide, axes, groups) if centred else wide
    factor = rsqrt(_average(gap.square(), axes, groups) + eps)
    return gap * factor, factor


def _standardize_gradient(
    g: Tensor, x: Tensor, weight: Tensor | None, eps: Tensor, axes: Shape, centred: bool, groups: int | None
) -> list[Tensor]:
    unit, factor = _standardized(x, eps, axes, centred, groups)
    g = g.to(unit.dtype)
    slope = g if weight is None else g * weight
    across = slope - unit * _average(slope * unit, axes, groups)
    return [(across - _average(slope, axes, groups) if centred else across) * factor, g * unit, g]


def _affine(unit: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    _require_alike("norm", *specs_of((x, weight, bias)))
    scaled = unit if weight is None else unit * weight
    return (scaled if bias is None else scaled + bias).to(x.dtype)


@composite(lambda g, x, weight, eps, axes, centred: _standardize_gradient(g, x, weight, eps, axes, centred, None))
def _standardize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Tensor, *, axes: Shape, centred: bool
) -> Tensor:
    return _affine(_standardized(x, eps, axes, centred, None)[0], x, weight, bias)


@composite(lambda g, x, weight, eps, axes, groups: _standardize_gradient(g, x, weight, eps, axes, True, groups))
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Tensor, *, axes: Shape, groups: int | None
) -> Tensor:
    """Without `groups`, each channel is one."""
    return _affine(_standardized(x, eps, axes, True, groups)[0], x, weight, bias)


@remembered
def _last_axes(op: str, normalized_shape: int | Sequence[int], input: Spec, *weights: Spec | None) -> Shape:
    shape = as_shape((normalized_shape,))
    first, given = input.ndim - len(shape), [spec.shape for spec in weights if spec]
    if not shape or any(differ(other, shape) for other in (input.shape[first:], *given)):
        raise RuntimeError(
            f"{op}: got {tuple(input.shape)} with weights of {given}: the input must end in {shape}, their shape"
        )
    return tuple(range(first, input.ndim))


def layer_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise the last dimensions to mean 0 and variance 1, and then scale and shift."""
    axes = _last_axes("layer_norm", normalized_shape, *specs_of((input, weight, bias)))
    return apply(_standardize, (input, weight, bias, eps), (axes, True))


def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last dimensions by their root mean square, and then scale. `eps` defaults to the arithmetic's own."""
    axes = _last_axes("rms_norm", normalized_shape, *specs_of((input, weight)))
    if eps is None:
        eps = float(np.finfo(np.float64 if input.dtype is dtypes.float64 else np.float32).eps)
    return apply(_standardize, (input, weight, None, eps), (axes, False))


def _standardize_channels(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, groups: int | None
) -> Tensor:
    affine = (part if part is None else _by_channel(part, x.ndim) for part in (weight, bias))
    return apply(_group_norm, (x, *affine, eps), (tuple(range(2, x.ndim)), groups))


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each group of channels in each sample of (N, C, ...), and then scale and shift each channel."""
    _beside_channels("group_norm", *specs_of((input, weight, bias)))
    if num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(f"group_norm: {num_groups} groups do not divide the channels of {tuple(input.shape)}")
    return _standardize_channels(input, weight, bias, eps, num_groups)


def instance_norm(
    input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None,
    weight: Tensor | None = None, bias: Tensor | None = None,
    use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel of each sample of (N, C, ...) by its own statistics, or by the running ones."""
    _beside_channels("instance_norm", *specs_of((input, running_mean, running_var, weight, bias)))
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    axes = tuple(range(2, input.ndim))
    if known(count := count_along(input, axes)) and count < 2:
        raise ValueError(f"instance_norm: {tuple(input.shape)} has under two values per channel: use a larger input")
    if running_mean is not None and running_var is not None:
        for running, each in zip((running_var, running_mean), var_mean(input.detach(), axes), strict=True):
            apply(_track, (running, each.mean(0), momentum, 1.0))
    return _standardize_channels(input, weight, bias, eps, None)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide (N, C, ...) by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    if input.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm: got {tuple(input.shape)} and size={size}: give 3 dimensions or more")
    starts = positions(channels := input.shape[1]) - size // 2
    sums = window_sums(input.square(), 1, starts.clamp(min=0), (starts + size).clamp(max=channels), size)
    return input / (sums * (alpha / size) + k) ** beta


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the p-norm along a dimension, or by `eps` if that is larger."""
    return input / input.norm(p, dim, True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dimension, after broadcasting."""
    shape = broadcast("cosine_similarity", x1.shape, x2.shape)
    # Each is normalised before it is repeated, unless it is repeated along the vectors themselves.
    axis = axis_of("cosine_similarity", dim, len(shape))
    ranked = (x.reshape(*[1] * (len(shape) - x.ndim), *x.shape) for x in (x1, x2))
    first, second = (normalize(x.expand(replaced(x.shape, axis, shape[axis])), 2.0, axis, eps) for x in ranked)
    return (first * second).sum(axis)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)
