"""Convolution in any number of dimensions.

It is bilinear, so it comes with two transposes, and each of the three ops is differentiated by the other two.
All are sums of products over the axes (batch, group, out channel, in channel, *position, *tap).
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoflow.autograd.batching import Batch
from autoflow.autograd.dispatch import apply
from autoflow.compiler import winograd
from autoflow.compiler.products import contract
from autoflow.core import ir
from autoflow.core.ir import View
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, differ, known
from autoflow.core.spec import Spec, channels_last, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.batching import folded, unfolded
from autoflow.ops.checks import require_floating
from autoflow.ops.remembering import remembered

Sizes = int | Sequence[int]
Padding = tuple[tuple[int, int], ...]
"""How much goes before and after each spatial dimension."""


class Geometry(NamedTuple):
    stride: Shape
    padding: Padding
    dilation: Shape
    groups: int


def per_dimension(op: str, name: str, value: Sizes, rank: int, least: int = 1) -> Shape:
    """One number for each spatial dimension, from one for all."""
    values = tuple(map(operator.index, value if isinstance(value, Sequence) else (value,)))
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(f"{op}: got {name}={value}: give one number or {rank}, each at least {least}")
    return values * (rank // len(values))


def _padded(builder: ir.Builder, x: View, padding: Padding) -> View:
    if not any(map(any, padding)):
        return builder.dense(x, channels_last(len(x.shape)))

    def make() -> View:
        shape = (*x.shape[:2], *(size + sum(sides) for size, sides in zip(x.shape[2:], padding, strict=True)))
        inside = whole = builder.temporary(shape, x.dtype, channels_last(len(shape)))
        for axis, (before, after) in enumerate(padding, 2):
            builder.copy(inside.sliced(axis, 0, before), 0)
            builder.copy(inside.sliced(axis, before + x.shape[axis], after), 0)
            inside = inside.sliced(axis, before, x.shape[axis])
        builder.copy(inside, x)
        return whole

    return builder.prepare(x, padding, make)


def _windows(
    image: View, counts: Sequence[int], steps: Sequence[int], taps: Sequence[int], gaps: Sequence[int]
) -> View:
    """An image as (batch, channel, *position, *tap), with positions `steps` apart and taps `gaps` apart."""
    spatial = image.strides[2:]
    strides = (*image.strides[:2], *map(operator.mul, spatial, steps), *map(operator.mul, spatial, gaps))
    return image.restrided((*image.shape[:2], *counts, *taps), strides)


def _on_common_axes(x: View, weight: View, y: View, groups: int) -> tuple[View, View, View]:
    """The input, weight and output over the same axes. Whichever image is windowed has its taps already."""
    rank = len(weight.shape) - 2
    absent = [None] * rank

    def image(view: View, *channels: int | None) -> View:
        spatial = [*range(3, len(view.shape) + 1), *absent][: 2 * rank]
        return view.split(1, groups).arranged(0, 1, *channels, *spatial)

    return (
        image(x, None, 2),
        weight.split(0, groups).arranged(None, 0, 1, 2, *absent, *range(3, 3 + rank)),
        image(y, 2, None),
    )


def _input_windows(builder: ir.Builder, x: View, weight: View, y: View, geometry: Geometry) -> View:
    return _windows(
        _padded(builder, x, geometry.padding), y.shape[2:], geometry.stride, weight.shape[2:], geometry.dilation
    )


def _suits_winograd(result: View, weight: View, geometry: Geometry) -> bool:
    return {*geometry.stride, *geometry.dilation, geometry.groups} == {1} and winograd.pays(result, weight)


def _infer_convolution(x: Spec, weight: Spec, bias: Spec | None, *, geometry: Geometry) -> Spec:
    op, groups = f"conv{weight.ndim - 2}d", geometry.groups
    require_floating(op, x, weight, bias)
    if groups < 1 or weight.shape[0] % groups or x.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(
            f"{op}: a {tuple(weight.shape)} weight in {groups} group(s) needs {weight.shape[1] * groups} "
            f"input channels, and output channels that the groups divide; the input is {tuple(x.shape)}"
        )
    if bias is not None and differ(bias.shape, weight.shape[:1]):
        raise RuntimeError(f"{op}: a bias of {tuple(bias.shape)} does not suit a weight of {tuple(weight.shape)}")
    counts = [
        (size + before + after - (taps - 1) * gap - 1) // step + 1
        for size, taps, step, (before, after), gap in zip(x.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
    ]
    if any(known(count) and count < 1 for count in (*counts, *weight.shape[2:])):
        raise RuntimeError(f"{op}: a kernel of {weight.shape[2:]} does not fit an input of {x.shape[2:]}: pad it more")
    return dense((x.shape[0], weight.shape[0], *counts), x.dtype, channels_last(x.ndim))


def _lower_convolution(
    builder: ir.Builder, y: View, x: View, weight: View, bias: View | None, *, geometry: Geometry
) -> None:
    if _suits_winograd(y, weight, geometry):
        winograd.convolve(builder, y, x, weight, bias, [before for before, _ in geometry.padding])
        return
    windows, taps, out = _on_common_axes(_input_windows(builder, x, weight, y, geometry), weight, y, geometry.groups)
    offsets = bias and bias.split(0, geometry.groups).arranged(None, 0, 1, *[None] * (len(out.shape) - 3))
    contract(builder, out, windows, taps, offsets)


def _infer_input_gradient(y: Spec, weight: Spec, *, shape: Shape, geometry: Geometry) -> Spec:
    return dense(shape, y.dtype, channels_last(len(shape)))


class _Phase(NamedTuple):
    """Along one dimension: the inputs that leave one remainder by the stride, and the taps that reach them."""

    inputs: range
    taps: range
    first_output: int
    """The output that the first tap takes the first input to. Each further tap goes `gap` outputs further."""
    gap: int


def _phases(size: int, taps: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases, step = [], stride // math.gcd(stride, dilation)
    for start in range(min(stride, size)):
        first = next((tap for tap in range(taps) if (start + before - tap * dilation) % stride == 0), taps)
        output = (start + before - first * dilation) // stride
        phases.append(_Phase(range(start, size, stride), range(first, taps, step), output, -step * dilation // stride))
    return phases


def _lower_input_gradient(
    builder: ir.Builder, x: View, y: View, weight: View, *, shape: Shape, geometry: Geometry
) -> None:
    """Each phase of the stride is a convolution of its own, so no product is with an inserted zero."""
    befores = [before for before, _ in geometry.padding]
    if _suits_winograd(x, weight, geometry):
        turned = weight.arranged(1, 0, 2, 3).sliced(2, 2, 3, -1).sliced(3, 2, 3, -1)
        winograd.convolve(builder, x, y, turned, None, [2 - before for before in befores])
        return
    dimensions = list(zip(shape[2:], weight.shape[2:], geometry.stride, befores, geometry.dilation, strict=True))
    padding = tuple(
        (max(0, ((taps - 1) * dilation - before) // stride), max(0, (size - 1 + before) // stride + 1 - outputs))
        for (size, taps, stride, before, dilation), outputs in zip(dimensions, y.shape[2:], strict=True)
    )
    padded = _padded(builder, y, padding)
    for phases in itertools.product(*itertools.starmap(_phases, dimensions)):
        inputs, taps, outputs = x, weight, padded
        for axis, (phase, (before, _)) in enumerate(zip(phases, padding, strict=True), 2):
            inputs = inputs.sliced(axis, phase.inputs.start, len(phase.inputs), phase.inputs.step)
            taps = taps.sliced(axis, phase.taps.start, len(phase.taps), phase.taps.step)
            outputs = outputs.sliced(axis, before + phase.first_output, 1)
        windows = _windows(
            outputs, inputs.shape[2:], [1] * len(phases), taps.shape[2:], [phase.gap for phase in phases]
        )
        out, taps, windows = _on_common_axes(inputs, taps, windows, geometry.groups)
        contract(builder, out, windows, taps)


def _infer_weight_gradient(x: Spec, y: Spec, *, shape: Shape, geometry: Geometry) -> Spec:
    return dense(shape, x.dtype)


def _lower_weight_gradient(
    builder: ir.Builder, weight: View, x: View, y: View, *, shape: Shape, geometry: Geometry
) -> None:
    if _suits_winograd(y, weight, geometry):
        winograd.weight_gradient(builder, weight, x, y, [before for before, _ in geometry.padding])
        return
    # The tile's vectors run along the output channels, as they do in y.
    turned = builder.temporary(shape, weight.dtype, (*range(2, len(shape)), 1, 0))
    windows, out, gradients = _on_common_axes(
        _input_windows(builder, x, weight, y, geometry), turned, y, geometry.groups
    )
    contract(builder, out, windows, gradients)
    builder.copy(weight, turned)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    return apply(_convolution, (x, weight, bias), (geometry,))


def input_gradient(y: Tensor, weight: Tensor, shape: Sequence[int], geometry: Geometry) -> Tensor:
    """The transpose of `convolve` in its input, which has `shape`."""
    return apply(_input_gradient, (y, weight), (tuple(shape), geometry))


def weight_gradient(x: Tensor, y: Tensor, shape: Sequence[int], geometry: Geometry) -> Tensor:
    """The transpose of `convolve` in its weight, which has `shape`."""
    return apply(_weight_gradient, (x, y), (tuple(shape), geometry))


def _side_by_side(batch: Batch, image: Tensor) -> Tensor:
    """Every sample's image along the channels, where each can be a group of its own."""
    return batch.stacked(image).transpose(0, 1).flatten(1, 2)


def _apart(batch: Batch, image: Tensor) -> Tensor:
    return image.unflatten(1, (batch.size, batch.call.outputs[0].shape[1])).transpose(0, 1)


def _grouped(batch: Batch, geometry: Geometry) -> Geometry:
    return geometry._replace(groups=geometry.groups * batch.size)


def _batch_convolution(batch: Batch, x: Tensor, weight: Tensor, bias: Tensor | None, *, geometry: Geometry) -> Tensor:
    if batch.maps(weight) or batch.maps(bias):
        weights, biases = folded(batch, weight), folded(batch, bias)
        return _apart(batch, convolve(_side_by_side(batch, x), weights, biases, _grouped(batch, geometry)))
    return unfolded(batch, convolve(folded(batch, x), weight, bias, geometry))


def _batch_input_gradient(batch: Batch, y: Tensor, weight: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    if batch.maps(weight):
        wide, weights = (shape[0], batch.size * shape[1], *shape[2:]), folded(batch, weight)
        return _apart(batch, input_gradient(_side_by_side(batch, y), weights, wide, _grouped(batch, geometry)))
    return unfolded(batch, input_gradient(folded(batch, y), weight, (batch.size * shape[0], *shape[1:]), geometry))


def _batch_weight_gradient(batch: Batch, x: Tensor, y: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    tall, images = (batch.size * shape[0], *shape[1:]), (_side_by_side(batch, x), _side_by_side(batch, y))
    return unfolded(batch, weight_gradient(*images, tall, _grouped(batch, geometry)))


_convolution = Op(
    "convolution",
    _infer_convolution,
    _lower_convolution,
    (
        lambda g, weight, x_spec, geometry: input_gradient(g, weight, x_spec.shape, geometry),
        lambda g, x, weight_spec, geometry: weight_gradient(x, g, weight_spec.shape, geometry),
        lambda g: g.sum((0, *range(2, g.ndim))),
    ),
    batch=_batch_convolution,
)
_input_gradient = Op(
    "convolution_input_gradient",
    _infer_input_gradient,
    _lower_input_gradient,
    (
        lambda g, weight, geometry: convolve(g, weight, None, geometry),
        lambda g, y, weight_spec, geometry: weight_gradient(g, y, weight_spec.shape, geometry),
    ),
    batch=_batch_input_gradient,
)
_weight_gradient = Op(
    "convolution_weight_gradient",
    _infer_weight_gradient,
    _lower_weight_gradient,
    (
        lambda g, y, x_spec, geometry: input_gradient(y, g, x_spec.shape, geometry),
        lambda g, x, geometry: convolve(x, g, None, geometry),
    ),
    batch=_batch_weight_gradient,
)


def _padding(op: str, padding: Sizes | str, taps: Shape, stride: Shape, dilation: Shape) -> Padding:
    if padding == "same" and set(stride) == {1}:
        totals = [(size - 1) * gap for size, gap in zip(taps, dilation, strict=True)]
        return tuple((total // 2, total - total // 2) for total in totals)
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(
            f"{op}: got padding={padding!r} with stride {stride}: use numbers, 'valid', or 'same' at stride 1"
        )
    return tuple(
        (size, size) for size in per_dimension(op, "padding", 0 if isinstance(padding, str) else padding, len(taps), 0)
    )


@remembered
def _geometry(
    rank: int, x: Spec, weight: Spec, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
) -> Geometry:
    op = f"conv{rank}d"
    if weight.ndim != rank + 2 or x.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{op}: got an input of {tuple(x.shape)} and a weight of {tuple(weight.shape)}: "
            f"both need {rank + 2} dimensions, though the input's batch may be left out"
        )
    steps, gaps = per_dimension(op, "stride", stride, rank), per_dimension(op, "dilation", dilation, rank)
    return Geometry(steps, _padding(op, padding, weight.shape[2:], steps, gaps), gaps, groups)


def _convolve(rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    geometry = _geometry(rank, x._spec, weight._spec, *settings)
    if x._spec.ndim == rank + 2:
        return convolve(x, weight, bias, geometry)
    return convolve(x[None], weight, bias, geometry)[0]


def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None,
    stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, L) with a weight of (out_channels, C / groups, taps)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None,
    stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, H, W) with a weight of (out_channels, C / groups, kH, kW). The result is channels-last."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None,
    stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate (N, C, D, H, W) with a weight of (out_channels, C / groups, kD, kH, kW)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)
