"""Translations of convolution and pooling. TensorFlow's kernels want the channels last."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoflow.core import dtypes
from autoflow.core.sizes import Shape, derived, known
from autoflow.graph.operation import Operation, Port
from autoflow.graph.tensorflow.export.translations import paddings, translates
from autoflow.graph.tensorflow.export.writer import Unmapped, Value, Writer
from autoflow.ops.convolution import Geometry
from autoflow.ops.pooling import Window


def _channels_last(writer: Writer, x: Port) -> Value:
    """An image as TensorFlow's kernels take it. A line becomes a plane of height 1."""
    moved = writer.node("Transpose", x, [0, *range(2, x.spec.ndim), 1])
    return writer.node("ExpandDims", moved, 1) if x.spec.ndim == 3 else moved


def _channels_first(writer: Writer, x: Value, rank: int) -> Value:
    unwrapped = writer.node("Squeeze", x, squeeze_dims=[1]) if rank == 3 else x
    return writer.node("Transpose", unwrapped, [0, rank - 1, *range(1, rank - 1)])


class _Convolution:
    """The nodes of a convolution or of one of its transposes. Groups that are not depthwise get a node each."""

    def __init__(self, writer: Writer, image: Shape, weight: Shape, geometry: Geometry) -> None:
        self.writer, self.rank, lead = writer, len(weight), (1,) * (4 - len(weight))
        stride, dilation = lead + geometry.stride, lead + geometry.dilation
        sides = (0, 0) * len(lead) + tuple(itertools.chain(*geometry.padding))
        if not known(*sides):
            raise Unmapped("padding that depends on an unknown size")
        groups, is_plain = geometry.groups, stride[0] == stride[1] and max(dilation) == 1
        if self.rank < 5 and groups > 1 and weight[1] == 1 and is_plain:
            self.type, self.count, self.channels = "DepthwiseConv2dNative", 1, (groups, weight[0] // groups)
        else:
            self.type = "Conv3D" if self.rank == 5 else "Conv2D"
            self.count, self.channels = groups, (weight[1], weight[0] // groups)
        self.taps = (*lead, *weight[2:])
        self.image = [image[0], *lead, *image[2:], image[1] // self.count]
        self.attributes: dict[str, Any] = {
            "strides": (1, *stride, 1),
            "dilations": (1, *dilation, 1),
            "padding": "VALID",
        }
        if any(sides) and self.rank < 5:
            self.attributes |= {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *sides, 0, 0)}

    def _groups(self, x: Value) -> list[Value]:
        return self.writer.nodes("Split", -1, x, num_split=self.count) if self.count > 1 else [x]

    def images(self, x: Port) -> list[Value]:
        return self._groups(_channels_last(self.writer, x))

    def filters(self, weight: Port) -> list[Value]:
        turned = self.writer.node("Transpose", weight, [*range(2, self.rank), 1, 0])
        shape = [*self.taps, self.channels[0], self.channels[1] * self.count]
        return self._groups(self.writer.node("Reshape", turned, shape))

    def each(self, suffix: str, *inputs: Sequence[Any]) -> Value:
        if suffix and self.rank == 5:
            raise Unmapped("the gradient of conv3d")
        parts = [self.writer.node(self.type + suffix, *group, **self.attributes) for group in zip(*inputs, strict=True)]
        return self.writer.node("ConcatV2", *parts, -1) if self.count > 1 else parts[0]


@translates("convolution")
def _convolve(
    writer: Writer, operation: Operation, x: Port, weight: Port, bias: Port | None, *, geometry: Geometry
) -> Value:
    nodes = _Convolution(writer, x.spec.shape, weight.spec.shape, geometry)
    images = nodes.images(x)
    if nodes.rank == 5:
        images = [writer.node("Pad", image, paddings(writer, [(0, 0), *geometry.padding, (0, 0)])) for image in images]
    y = nodes.each("", images, nodes.filters(weight))
    return _channels_first(writer, y if bias is None else writer.node("BiasAdd", y, bias), nodes.rank)


@translates("convolution_input_gradient")
def _input_gradient(
    writer: Writer, operation: Operation, y: Port, weight: Port, *, shape: Shape, geometry: Geometry
) -> Any:
    if max(geometry.dilation) > 1:
        return NotImplemented
    nodes = _Convolution(writer, shape, weight.spec.shape, geometry)
    x = nodes.each("BackpropInput", [nodes.image] * nodes.count, nodes.filters(weight), nodes.images(y))
    return _channels_first(writer, x, nodes.rank)


@translates("convolution_weight_gradient")
def _weight_gradient(
    writer: Writer, operation: Operation, x: Port, y: Port, *, shape: Shape, geometry: Geometry
) -> Any:
    if max(geometry.dilation) > 1:
        return NotImplemented
    nodes = _Convolution(writer, x.spec.shape, shape, geometry)
    sizes = [[*nodes.taps, *nodes.channels]] * nodes.count
    filters = nodes.each("BackpropFilter", nodes.images(x), sizes, nodes.images(y))
    turned = writer.node("Reshape", filters, [*shape[2:], shape[1], shape[0]])
    return writer.node("Transpose", turned, [nodes.rank - 1, nodes.rank - 2, *range(nodes.rank - 2)])


class _Maxima(NamedTuple):
    """TensorFlow keeps no positions: its gradient finds them again in the padded image."""

    image: Value
    pooled: Value
    attributes: dict[str, Any]


@translates("max_pool")
def _max_pool(writer: Writer, operation: Operation, x: Port, *, window: Window, counts: Shape) -> tuple[Value, _Maxima]:
    if max(window.dilation) > 1 or not known(*window.size):
        raise Unmapped("max_pool with dilation")
    sides = [
        (before, derived(max, (count - 1) * stride + taps - before - size, 0))
        for count, size, taps, stride, before, _ in zip(counts, x.spec.shape[2:], *window, strict=True)
    ]
    image = _channels_last(writer, x)
    if not all(side == 0 for side in itertools.chain(*sides)):
        lowest = -math.inf if image.dtype.is_floating_point else dtypes.iinfo(image.dtype).min
        widths = paddings(writer, [(0, 0), *sides, (0, 0)])
        image = writer.node("PadV2", image, widths, writer.cast(lowest, image.dtype))
    attributes = {"ksize": (1, *window.size, 1), "strides": (1, *window.stride, 1), "padding": "VALID"}
    pooled = writer.node("MaxPool", image, **attributes)
    return _channels_first(writer, pooled, 4), _Maxima(image, pooled, attributes)


@translates("max_unpool")
def _max_unpool(
    writer: Writer, operation: Operation, values: Port, taps: Port, *, window: Window, shape: Shape
) -> Value:
    if not isinstance(writer.values[taps], _Maxima):
        raise Unmapped("max_unpool")
    image, pooled, attributes = writer.values[taps]
    gradient = writer.node("MaxPoolGrad", image, pooled, _channels_last(writer, values), **attributes)
    return _channels_first(writer, writer.node("Slice", gradient, [0, *window.padding, 0], [-1, *shape[2:], -1]), 4)
