"""autoflow's primitives in TensorFlow's ops. A composite needs no entry: its definition is translated.

A translation takes the Writer, the operation, its operands and its settings. It may return NotImplemented,
to leave the op to its definition or to its twin, which is a primitive written in others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, derived, known
from autoflow.core.spec import dense
from autoflow.core.tensor import Tensor
from autoflow.graph.operation import Operation, Port
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow.arithmetic import NAMESAKES
from autoflow.graph.tensorflow.writer import Unmapped, Value, Writer
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Geometry, input_gradient, weight_gradient
from autoflow.ops.creation import positions_along
from autoflow.ops.elementwise import predicate
from autoflow.ops.pooling import Window
from autoflow.ops.views import spread

Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}


def _translates(*names: str) -> Callable[[Translation], Translation]:
    def enter(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return enter


def _dtype(operation: Operation) -> DType:
    return operation.call.outputs[0].dtype


def _flat_positions(x: Tensor, index: Tensor, axis: int) -> Tensor:
    places: Any = 0
    for other, size in enumerate(x.shape):
        places = places * size + (index if other == axis else positions_along(index, other))
    return places.reshape(index.numel())


def _gather(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return gathering.take(x.reshape(x.numel()), _flat_positions(x, index, axis), 0).reshape(index.shape)


def _scatter(x: Tensor, index: Tensor, values: Tensor, *, axis: int, mode: str) -> Tensor:
    if mode != "sum":
        raise Unmapped("scatter")
    flat = values.reshape(values.numel())
    return gathering.put(x.reshape(x.numel()), _flat_positions(x, index, axis), flat, 0, adds=True).reshape(x.shape)


def _dilated_input_gradient(y: Tensor, weight: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    """TensorFlow's CPU kernels for gradients take no dilation, so the kernel is spread out among zeros."""
    for axis, gap in enumerate(geometry.dilation, 2):
        weight = spread(weight, axis, 0, gap, (weight.shape[axis] - 1) * gap + 1)
    return input_gradient(y, weight, shape, geometry._replace(dilation=(1,) * len(geometry.dilation)))


def _dilated_weight_gradient(x: Tensor, y: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(shape[2:], geometry.dilation, strict=True)]
    whole = weight_gradient(x, y, (*shape[:2], *spans), geometry._replace(dilation=(1,) * len(spans)))
    return whole[(..., *(slice(None, None, gap) for gap in geometry.dilation))]


TWINS: dict[str, Callable[..., Any]] = {
    "convolution_input_gradient": _dilated_input_gradient,
    "convolution_weight_gradient": _dilated_weight_gradient,
    "gather": _gather,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "linear": lambda x, weight, bias: x @ weight.T if bias is None else x @ weight.T + bias,
    "logical_xor": lambda a, b: a.bool() != b.bool(),
    "normal_cdf": lambda x: (x * -math.sqrt(0.5)).erfc() * 0.5,
    "scaled_gap": lambda x, centre, scale: (x - centre) * scale,
    "scatter": _scatter,
    "tanh_backward": lambda upstream, y: upstream * (1 - y * y),
    "with_gradient_scaled": lambda x, factor: x,
    "write": lambda target, source: target.copy_(source),
}  # fmt: skip

_ELEMENTWISE = {
    **{name.lower(): name for name in (*NAMESAKES, "Maximum", "Minimum", "Mul", "Pow", "Sign", "Sub")},
    "add": "AddV2", "clamp_max": "Minimum", "clamp_min": "Maximum", "floor_divide": "FloorDiv",
    "log_one_plus_exp": "Softplus", "remainder": "FloorMod", "true_divide": "RealDiv",
}  # fmt: skip
_LOGICAL = {
    **dict.fromkeys(["logical_and", "bitwise_and", "mul", "minimum"], "LogicalAnd"),
    **dict.fromkeys(["logical_or", "bitwise_or", "add", "maximum"], "LogicalOr"),
    **dict.fromkeys(["logical_not", "bitwise_not"], "LogicalNot"),
    "bitwise_xor": "NotEqual",
}
_COMPARISONS = {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"}
_CLASSES = {"isfinite": "IsFinite", "isinf": "IsInf", "isnan": "IsNan"}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "amax": "Max", "amin": "Min", "any": "Any", "all": "All", "mean": "Mean"}


@_translates(*_ELEMENTWISE, *_LOGICAL)
def _elementwise(writer: Writer, operation: Operation, *operands: Any) -> Value:
    dtype, name = _dtype(operation), operation.call.op.name
    type = (_LOGICAL if dtype is dtypes.bool else _ELEMENTWISE).get(name)
    if type is None:
        raise Unmapped(f"{name} of {dtype.name}")
    return writer.node(type, *(writer.cast(x, dtype) for x in operands))


@_translates(*_COMPARISONS)
def _compare(writer: Writer, operation: Operation, *operands: Any) -> Value:
    specs: Any = operation.call.inputs
    dtype = predicate("", *(spec if ranked(spec) else dense([1], spec.dtype) for spec in specs))[0][0]
    dtype = dtypes.int32 if dtype is dtypes.bool else dtype
    return writer.node(_COMPARISONS[operation.call.op.name], *(writer.cast(x, dtype) for x in operands))


@_translates(*_CLASSES)
def _classify(writer: Writer, operation: Operation, x: Port) -> Value:
    return writer.node(
        _CLASSES[operation.call.op.name], x if x.spec.dtype.is_floating_point else writer.cast(x, dtypes.float32)
    )


@_translates("where")
def _where(writer: Writer, operation: Operation, condition: Any, *choices: Any) -> Value:
    return writer.node(
        "SelectV2", writer.cast(condition, dtypes.bool), *(writer.cast(x, _dtype(operation)) for x in choices)
    )


@_translates(*_REDUCTIONS)
def _reduce(writer: Writer, operation: Operation, x: Any, *, axes: Shape, keepdim: bool, **_: Any) -> Value:
    return writer.node(_REDUCTIONS[operation.call.op.name], writer.cast(x, _dtype(operation)), axes, keep_dims=keepdim)


@_translates("softmax")
def _softmax(writer: Writer, operation: Operation, x: Port, *, axes: Shape) -> Any:
    return writer.node("Softmax", x) if axes == (x.spec.ndim - 1,) else NotImplemented


def unbroadcast(writer: Writer, value: Any, shape: Any) -> Value:
    """Sum to a shape, along axes that are found when the graph runs."""
    shape = writer.value(shape)
    axes = writer.nodes("BroadcastGradientArgs", shape, writer.node("Shape", value))[0]
    return writer.node("Reshape", writer.node("Sum", value, axes), shape)


@_translates("sum_to_size")
def _sum_to_size(writer: Writer, operation: Operation, x: Port, *, shape: Shape) -> Value:
    if ranked(x.spec):
        pairs = enumerate(zip((1,) * (x.spec.ndim - len(shape)) + shape, x.spec.shape, strict=True))
        changed = {axis: size for axis, (size, old) in pairs if not size == old}  # noqa: SIM201 (unknown sizes)
        if known(*changed.values()):
            return writer.node(
                "Reshape", writer.node("Sum", x, [axis for axis, size in changed.items() if size == 1]), shape
            )
    return unbroadcast(writer, x, shape)


@_translates("cumsum")
def _cumsum(writer: Writer, operation: Operation, x: Port, links: Port | None, *, axis: int, reverse: bool) -> Value:
    if links is not None:
        raise Unmapped("cumprod")
    return writer.node("Cumsum", x, axis, reverse=reverse)


@_translates("matmul")
def _matmul(writer: Writer, operation: Operation, a: Port, b: Port) -> Value:
    return writer.node("MatMul" if a.spec.ndim == b.spec.ndim == 2 else "BatchMatMulV2", a, b)


@_translates("identity", "copy")
def _copy(writer: Writer, operation: Operation, x: Any, **_: Any) -> Value:
    return writer.cast(x, _dtype(operation))


@_translates("size")
def _size(writer: Writer, operation: Operation, *, size: Any) -> Value:
    return writer.cast(size, _dtype(operation))


@_translates("detach")
def _detach(writer: Writer, operation: Operation, x: Port) -> Any:
    return (
        writer.values[x]
        if isinstance(writer.values.get(x), _Maxima)
        else writer.node("StopGradient", writer.cast(x, _dtype(operation)))
    )


@_translates("full")
def _full(writer: Writer, operation: Operation, value: Any, *, shape: Shape, dtype: DType, **_: Any) -> Value:
    return writer.node("Fill", shape, writer.cast(value, dtype))


@_translates("arange")
def _arange(writer: Writer, operation: Operation, *, count: int) -> Value:
    return writer.node("Range", *(writer.cast(bound, dtypes.int64) for bound in (0, count, 1)))


def _without_free_sizes(operation: Operation, shape: Shape) -> list[Any]:
    return [size if known(size) else given for size, given in zip(operation.call.outputs[0].shape, shape, strict=True)]


@_translates("reshape")
def _reshape(writer: Writer, operation: Operation, x: Any, *, shape: Shape) -> Value:
    return writer.node("Reshape", writer.cast(x, _dtype(operation)), _without_free_sizes(operation, shape))


@_translates("expand")
def _expand(writer: Writer, operation: Operation, x: Any, *, shape: Shape) -> Value:
    sizes = [x.spec.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))]
    return writer.node("BroadcastTo", writer.cast(x, _dtype(operation)), sizes)


@_translates("broadcast_like")
def _broadcast_like(writer: Writer, operation: Operation, x: Port, model: Port) -> Value:
    return writer.node("BroadcastTo", x, writer.node("Shape", model))


@_translates("permute")
def _permute(writer: Writer, operation: Operation, x: Port, *, order: Shape) -> Value:
    return writer.node("Transpose", x, order)


@_translates("slice")
def _slice(writer: Writer, operation: Operation, x: Any, *, axis: int, start: int, length: int, step: int) -> Value:
    whole, zeros = (1 << axis) - 1, [0] * axis
    bounds = [*zeros, start], [*zeros, start + length * step], [1] * axis + [step]
    return writer.node("StridedSlice", x, *bounds, begin_mask=whole, end_mask=whole)


def _paddings(writer: Writer, pairs: Sequence[Sequence[Any]]) -> Value:
    return writer.node("Reshape", list(itertools.chain(*pairs)), [len(pairs), 2])


@_translates("spread")
def _spread(writer: Writer, operation: Operation, x: Port, *, axis: int, start: int, step: int, size: int) -> Value:
    length = x.spec.shape[axis]
    if step == 1:
        sides = [(start, size - start - length) if other == axis else (0, 0) for other in range(x.spec.ndim)]
        return writer.node("Pad", x, _paddings(writer, sides))
    return _summed_along(writer, x, writer.node("Range", start, start + length * step, step), axis, size)


@_translates("cat")
def _cat(writer: Writer, operation: Operation, *pieces: Port, axis: int) -> Value:
    values = [writer.cast(piece, _dtype(operation)) for piece in pieces]
    return writer.node("ConcatV2", *values, axis) if len(values) > 1 else values[0]


@_translates("take")
def _take(writer: Writer, operation: Operation, x: Port, indices: Port, *, axis: int) -> Value:
    return writer.node("GatherV2", x, indices, axis)


def _summed_along(writer: Writer, values: Port, indices: Any, axis: int, size: int) -> Value:
    order = list(range(values.spec.ndim))
    order[0], order[axis] = axis, 0
    return writer.node(
        "Transpose", writer.node("UnsortedSegmentSum", writer.node("Transpose", values, order), indices, size), order
    )


@_translates("put")
def _put(writer: Writer, operation: Operation, x: Port, indices: Port, values: Port, *, axis: int, adds: bool) -> Value:
    if not adds:
        raise Unmapped("assignment by index")
    return writer.node("AddV2", x, _summed_along(writer, values, indices, axis, x.spec.shape[axis]))


@_translates("check")
def _check(
    writer: Writer, operation: Operation, x: Port, *, low: int, high: int, exempt: int | None, **_: Any
) -> Value:
    values = writer.cast(x, dtypes.int64)
    above, below = (
        writer.node(type, values, writer.cast(n, dtypes.int64)) for type, n in (("GreaterEqual", low), ("Less", high))
    )
    valid = writer.node("LogicalAnd", above, below)
    if exempt is not None:
        valid = writer.node("LogicalOr", valid, writer.node("Equal", values, writer.cast(exempt, dtypes.int64)))
    writer.nodes("Assert", writer.node("All", writer.node("Reshape", valid, [-1]), [0]), values)
    assertion = writer.message.node[-1].name
    checked = writer.node("Identity", values)
    writer.message.node[-1].input.append(f"^{assertion}")
    return checked


class _Bits(NamedTuple):
    """Random bits, which are written only as the fractions that they become."""

    shape: Shape


_PRIME = 2**31 - 1


@_translates("random_bits")
def _bits(writer: Writer, operation: Operation, state: Port, *, shape: Shape, **_: Any) -> _Bits | Value:
    """A lone draw, which may seed the hashes of positions, is a number below the prime."""
    if shape:
        return _Bits(shape)
    scaled = writer.node(
        "Mul", writer.node("RandomUniform", [], dtype=dtypes.float64), writer.cast(_PRIME, dtypes.float64)
    )
    return writer.cast(scaled, dtypes.int64)


@_translates("drawn")
def _hash(writer: Writer, operation: Operation, bits: Port, position: Port) -> Value:
    """Attention's dropout hashes each position, in both passes. Squaring modulo a prime does so without bitwise ops."""
    seed, prime, word = writer.value(bits), writer.cast(_PRIME, dtypes.int64), writer.value(position)
    for _ in range(4):
        word = writer.node("FloorMod", writer.node("AddV2", word, seed), prime)
        word = writer.node("FloorMod", writer.node("Mul", word, word), prime)
    return word


@_translates("fraction")
def _fraction(writer: Writer, operation: Operation, bits: Port, model: Any) -> Value:
    drawn, dtype = writer.values[bits], _dtype(operation)
    if isinstance(drawn, _Bits):
        return writer.node("RandomUniform", drawn.shape, dtype=dtype)
    return writer.node("RealDiv", writer.cast(drawn, dtype), writer.cast(_PRIME, dtype))


def _channels_last(writer: Writer, x: Port) -> Value:
    """An image as TensorFlow's kernels take it. A line becomes a plane of height 1."""
    moved = writer.node("Transpose", x, [0, *range(2, x.spec.ndim), 1])
    return writer.node("ExpandDims", moved, 1) if x.spec.ndim == 3 else moved


def _channels_first(writer: Writer, x: Value, rank: int) -> Value:
    return writer.node(
        "Transpose", writer.node("Squeeze", x, squeeze_dims=[1]) if rank == 3 else x, [0, rank - 1, *range(1, rank - 1)]
    )


class _Convolution:
    """The nodes of a convolution or of one of its transposes. Groups that are not depthwise get a node each."""

    def __init__(self, writer: Writer, image: Shape, weight: Shape, geometry: Geometry) -> None:
        self.writer, self.rank, lead = writer, len(weight), (1,) * (4 - len(weight))
        stride, dilation = lead + geometry.stride, lead + geometry.dilation
        sides = (0, 0) * len(lead) + tuple(itertools.chain(*geometry.padding))
        if not known(*sides):
            raise Unmapped("padding that depends on an unknown size")
        depthwise = (
            self.rank < 5 and geometry.groups > 1 and weight[1] == 1 and stride[0] == stride[1] and max(dilation) == 1
        )
        self.type = "Conv3D" if self.rank == 5 else "DepthwiseConv2dNative" if depthwise else "Conv2D"
        self.count = 1 if depthwise else geometry.groups
        self.taps = (*lead, *weight[2:])
        self.channels = (
            (geometry.groups, weight[0] // geometry.groups) if depthwise else (weight[1], weight[0] // self.count)
        )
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
        return self._groups(
            self.writer.node("Reshape", turned, [*self.taps, self.channels[0], self.channels[1] * self.count])
        )

    def each(self, suffix: str, *inputs: Sequence[Any]) -> Value:
        if suffix and self.rank == 5:
            raise Unmapped("the gradient of conv3d")
        parts = [self.writer.node(self.type + suffix, *group, **self.attributes) for group in zip(*inputs, strict=True)]
        return self.writer.node("ConcatV2", *parts, -1) if self.count > 1 else parts[0]


@_translates("convolution")
def _convolve(
    writer: Writer, operation: Operation, x: Port, weight: Port, bias: Port | None, *, geometry: Geometry
) -> Value:
    nodes = _Convolution(writer, x.spec.shape, weight.spec.shape, geometry)
    images = nodes.images(x)
    if nodes.rank == 5:
        images = [writer.node("Pad", image, _paddings(writer, [(0, 0), *geometry.padding, (0, 0)])) for image in images]
    y = nodes.each("", images, nodes.filters(weight))
    return _channels_first(writer, y if bias is None else writer.node("BiasAdd", y, bias), nodes.rank)


@_translates("convolution_input_gradient")
def _input_gradient(
    writer: Writer, operation: Operation, y: Port, weight: Port, *, shape: Shape, geometry: Geometry
) -> Any:
    if max(geometry.dilation) > 1:
        return NotImplemented
    nodes = _Convolution(writer, shape, weight.spec.shape, geometry)
    x = nodes.each("BackpropInput", [nodes.image] * nodes.count, nodes.filters(weight), nodes.images(y))
    return _channels_first(writer, x, nodes.rank)


@_translates("convolution_weight_gradient")
def _weight_gradient(
    writer: Writer, operation: Operation, x: Port, y: Port, *, shape: Shape, geometry: Geometry
) -> Any:
    if max(geometry.dilation) > 1:
        return NotImplemented
    nodes = _Convolution(writer, x.spec.shape, shape, geometry)
    turned = nodes.each(
        "BackpropFilter", nodes.images(x), [[*nodes.taps, *nodes.channels]] * nodes.count, nodes.images(y)
    )
    rank = nodes.rank
    return writer.node(
        "Transpose",
        writer.node("Reshape", turned, [*shape[2:], shape[1], shape[0]]),
        [rank - 1, rank - 2, *range(rank - 2)],
    )


class _Maxima(NamedTuple):
    """TensorFlow keeps no positions: its gradient finds them again in the padded image."""

    image: Value
    pooled: Value
    attributes: dict[str, Any]


@_translates("max_pool")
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
        image = writer.node(
            "PadV2", image, _paddings(writer, [(0, 0), *sides, (0, 0)]), writer.cast(lowest, image.dtype)
        )
    attributes = {"ksize": (1, *window.size, 1), "strides": (1, *window.stride, 1), "padding": "VALID"}
    pooled = writer.node("MaxPool", image, **attributes)
    return _channels_first(writer, pooled, 4), _Maxima(image, pooled, attributes)


@_translates("max_unpool")
def _max_unpool(
    writer: Writer, operation: Operation, values: Port, taps: Port, *, window: Window, shape: Shape
) -> Value:
    if not isinstance(writer.values[taps], _Maxima):
        raise Unmapped("max_unpool")
    image, pooled, attributes = writer.values[taps]
    gradient = writer.node("MaxPoolGrad", image, pooled, _channels_last(writer, values), **attributes)
    return _channels_first(writer, writer.node("Slice", gradient, [0, *window.padding, 0], [-1, *shape[2:], -1]), 4)
