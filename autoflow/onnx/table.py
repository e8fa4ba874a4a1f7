"""How each op becomes ONNX nodes, by the op's name.

An entry takes the dtype that the op's result is computed in, then its operands as Values and its settings, in which
unknown sizes are 0-d Values. It returns the results, which are then converted to their dtypes, or None to decline.
A composite with no entry, or whose entry declines, is exported as its definition.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, known, replaced
from autoflow.onnx.formulas import computed_as
from autoflow.onnx.writer import Value
from autoflow.ops.convolution import Geometry
from autoflow.ops.pooling import Window

Entry = Callable[..., Any]
TABLE: dict[str, Entry] = {}


def _exports(*names: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        TABLE.update(dict.fromkeys(names, entry))
        return entry

    return register


def dimension(x: Value, axis: int) -> Any:
    """One size of an operand: an int if it is known."""
    size = x.shape[axis]
    return size if known(size) else x.op("Shape", dtype=dtypes.int64, start=axis, end=axis + 1).op("Squeeze")


def _fixed(*sizes: object) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _reshaped(x: Value, shape: Sequence[Any]) -> Value:
    return x.op("Reshape", list(shape), allowzero=1)


def _along(x: Value, axis: int, rank: int) -> Value:
    """A vector, ready to broadcast along an axis."""
    return x.op("Reshape", list(replaced([1] * rank, axis, -1)))


# Views, copies and new tensors


@_exports("check", "copy", "detach", "identity")
def _same(computed: DType, x: Value, **_: Any) -> Value:
    return x


@_exports("reshape")
def _reshape(dtype: DType, x: Value, *, shape: Shape) -> Value:
    return _reshaped(x, shape)


@_exports("permute")
def _permute(dtype: DType, x: Value, *, order: Shape) -> Value:
    return x if list(order) == sorted(order) else x.op("Transpose", perm=order)


@_exports("expand", "full")
def _expand(computed: DType, x: Value, *, shape: Shape, dtype: DType | None = None, **_: Any) -> Value:
    sizes = [1 if _fixed(size) and size == -1 else size for size in shape]
    return x.to(dtype or x.dtype).to(computed).op("Expand", sizes)


@_exports("slice")
def _slice(dtype: DType, x: Value, *, axis: int, start: int, length: int, step: int) -> Value:
    return x.op("Slice", [start], [start + length * step], [axis], [step])


@_exports("select")
def _select(dtype: DType, x: Value, *, axis: int, index: int) -> Value:
    return x.op("Gather", x.writer.size(index), axis=axis)


@_exports("spread")
def _spread(dtype: DType, x: Value, *, axis: int, start: int, step: int, size: int) -> Value:
    length, x = dimension(x, axis), x.to(dtype)
    if step == 1:
        return x.op("Pad", [start, size - start - length], 0, [axis])
    zeros = x.like(0).op("Expand", [size if i == axis else dimension(x, i) for i in range(len(x.shape))])
    return _put(dtype, zeros, x.writer.positions(length) * step + start, x, axis=axis, adds=False)


@_exports("as_strided")
def _as_strided(dtype: DType, x: Value, *, shape: Shape, strides: Shape, start: int) -> Value:
    places = x.writer.size(start)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places += _along(x.writer.positions(size) * stride, axis, len(shape))
    return x.op("Gather", places, axis=-1)


@_exports("diagonal")
def _diagonal(dtype: DType, x: Value) -> Value:
    return x.to(dtype).op("Einsum", equation="...ii->...i")


@_exports("cat")
def _cat(dtype: DType, *pieces: Value, axis: int) -> Value:
    return pieces[0].to(dtype).op("Concat", *(piece.to(dtype) for piece in pieces[1:]), axis=axis)


@_exports("where")
def _where(dtype: DType, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return condition.where(chosen.to(dtype), otherwise)


@_exports("bitwise_not")
def _bitwise_not(dtype: DType, x: Value) -> Value:
    return ~x if x.dtype is dtypes.bool else -1 - x.to(dtype)


# Gathers and scatters


@_exports("take")
def _take(dtype: DType, x: Value, indices: Value, *, axis: int) -> Value:
    return x.op("Gather", indices, axis=axis)


@_exports("gather")
def _gather(dtype: DType, x: Value, index: Value, *, axis: int) -> Value:
    return x.op("GatherElements", index, axis=axis)


@_exports("scatter", "scatter_reduce")
def _scatter(dtype: DType, x: Value, index: Value, values: Value, *, axis: int, mode: str) -> Value:
    reduction = {"set": "none", "sum": "add", "prod": "mul", "amax": "max", "amin": "min"}[mode]
    return x.to(dtype).op("ScatterElements", index, values.to(dtype), axis=axis, reduction=reduction)


@_exports("put")
def _put(dtype: DType, x: Value, indices: Value, values: Value, *, axis: int, adds: bool) -> Value:
    index = _along(indices, axis, len(values.shape)).op("Expand", values.op("Shape", dtype=dtypes.int64))
    return _scatter(dtype, x, index, values, axis=axis, mode="sum" if adds else "set")


# Reductions


def _reduce(kind: str, computed: DType, x: Value, *, axes: Shape, keepdim: bool, dtype: DType | None = None) -> Value:
    return x.to(dtype or x.dtype).to(computed).op(kind, list(axes), keepdims=int(keepdim), noop_with_empty_axes=1)


_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "mean": "Mean", "amax": "Max", "amin": "Min", "any": "Max", "all": "Min"}
TABLE |= {name: functools.partial(_reduce, f"Reduce{kind}") for name, kind in _REDUCTIONS.items()}


@_exports("sum_to_size")
def _sum_to_size(dtype: DType, x: Value, *, shape: Shape) -> Value:
    sizes = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(sizes) if _fixed(size) and size == 1)
    return _reshaped(_reduce("ReduceSum", dtype, x, axes=axes, keepdim=True), shape)


@_exports("first_extreme")
def _first_extreme(dtype: DType, x: Value, *, op: Op, axis: int, keepdim: bool) -> list[Value]:
    kind = _REDUCTIONS[op.name]
    indices = x.to(dtype).op(f"Arg{kind}", dtype=dtypes.int64, axis=axis, keepdims=int(keepdim))
    return [_reduce(f"Reduce{kind}", dtype, x, axes=(axis,), keepdim=keepdim), indices]


@_exports("order")
def _order(dtype: DType, x: Value, *, axis: int, count: int, descending: bool) -> Value:
    x = x.to(computed_as(x.dtype))
    if _fixed(count) and not count:  # TopK takes no fewer than one
        return _slice(dtype, x, axis=axis, start=0, length=0, step=1)
    return x.results("TopK", [x.dtype, dtypes.int64], [count], axis=axis, largest=int(descending))[1]


@_exports("cumsum")
def _cumsum(dtype: DType, terms: Value, links: Value | None, *, axis: int, reverse: bool) -> Value | None:
    return terms.to(dtype).op("CumSum", terms.writer.size(axis), reverse=int(reverse)) if links is None else None


def _softmax(kind: str, dtype: DType, x: Value, *, axes: Shape) -> Value | None:
    return x.to(dtype).op(kind, axis=axes[0]) if len(axes) == 1 else None


TABLE |= {"softmax": functools.partial(_softmax, "Softmax"), "log_softmax": functools.partial(_softmax, "LogSoftmax")}


# Layers


def _given(dtype: DType, *operands: Value | None) -> list[Value]:
    return [operand.to(dtype) for operand in operands if operand is not None]


@_exports("matmul")
def _matmul(dtype: DType, a: Value, b: Value) -> Value:
    return a.to(dtype).op("MatMul", b.to(dtype))


@_exports("linear")
def _linear(dtype: DType, x: Value, weight: Value, bias: Value | None) -> Value:
    if len(x.shape) == 2 and dtype.is_floating_point:
        return x.to(dtype).op("Gemm", *_given(dtype, weight, bias), transB=1)
    product = x.to(dtype).op("MatMul", weight.to(dtype).op("Transpose"))
    return product if bias is None else product + bias


def _convolution_attributes(geometry: Geometry) -> dict[str, Any]:
    pads = [side for sides in zip(*geometry.padding, strict=True) for side in sides]
    return {"strides": geometry.stride, "pads": pads, "dilations": geometry.dilation, "group": geometry.groups}


def _extents(taps: Shape, dilation: Shape) -> list[int]:
    return [(count - 1) * gap + 1 for count, gap in zip(taps, dilation, strict=True)]


@_exports("convolution")
def _convolution(dtype: DType, x: Value, weight: Value, bias: Value | None, *, geometry: Geometry) -> Value:
    return x.to(dtype).op("Conv", *_given(dtype, weight, bias), **_convolution_attributes(geometry))


@_exports("convolution_input_gradient")
def _transposed_convolution(dtype: DType, y: Value, weight: Value, *, shape: Shape, geometry: Geometry) -> Value | None:
    if not _fixed(*shape[2:], *y.shape[2:]):
        return None
    spatial = zip(shape[2:], y.shape[2:], _extents(weight.shape[2:], geometry.dilation), *geometry[:2], strict=True)
    extra = [size + sum(sides) - (count - 1) * stride - extent for size, count, extent, stride, sides in spatial]
    return y.to(dtype).op("ConvTranspose", weight.to(dtype), output_padding=extra, **_convolution_attributes(geometry))


def _window_attributes(window: Window, pads: Sequence[int]) -> dict[str, Any]:
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads}


@_exports("max_pool")
def _max_pool(dtype: DType, x: Value, *, window: Window, counts: Shape) -> list[Value]:
    sizes, before = [dimension(x, 2), dimension(x, 3)], list(window.padding)
    spatial = zip(sizes, counts, _extents(window.size, window.dilation), window.stride, before, strict=True)
    after = [(count - 1) * stride + extent - pad - size for size, count, extent, stride, pad in spatial]
    after = list(map(max, after, before)) if _fixed(*after) else after
    pads, x = before + after, x.to(dtype if dtype.is_floating_point else dtypes.float64)
    if not _fixed(*after) or any(pad >= taps for pad, taps in zip(after, window.size, strict=True)):
        x, pads = x.op("Pad", pads, -math.inf, [2, 3]), [0] * 4
        sizes = [size + first + last for size, first, last in zip(sizes, before, after, strict=True)]
    attributes: dict[str, Any] = _window_attributes(window, pads) | {"dilations": window.dilation}
    _, places = x.results("MaxPool", [x.dtype, dtypes.int64], **attributes)

    def tap(place: Value, index: int) -> Value:
        starts = x.writer.positions(counts[index]) * window.stride[index] - pads[index]
        return (place - _along(starts, 2 + index, 4)) // window.dilation[index]

    taps = tap(places // sizes[1] % sizes[0], 0) * window.size[1] + tap(places % sizes[1], 1)
    # A node of its own for the values, since runtimes are slower when they are asked for the places too.
    return [x.op("MaxPool", **attributes), taps]


@_exports("avg_pool")
def _avg_pool(
    dtype: DType, x: Value, *, window: Window, counts: Shape, overhangs: bool, with_padding: bool, divisor: int | None
) -> Value | None:
    if overhangs or divisor or len(x.shape) != len(counts) + 2:
        return None
    attributes = _window_attributes(window, window.padding * 2)
    return x.to(dtype).op("AveragePool", count_include_pad=int(with_padding), **attributes)


@_exports("batch_norm")
def _batch_norm(
    dtype: DType, x: Value, variance: Value, mean: Value, weight: Value | None, bias: Value | None, eps: Value
) -> Value | None:
    if weight is None or bias is None or eps.number is None:
        return None
    statistics = (part.op("Reshape", [-1]) for part in _given(dtype, mean, variance))
    return x.to(dtype).op("BatchNormalization", *_given(dtype, weight, bias), *statistics, epsilon=float(eps.number))


@_exports("standardize")
def _standardize(
    dtype: DType, x: Value, weight: Value | None, bias: Value | None, eps: Value, *, axes: Shape, centred: bool
) -> Value | None:
    shape = x.shape[len(x.shape) - len(axes) :]
    is_plain = centred and _fixed(*shape) and all(part.shape == shape for part in _given(dtype, weight, bias))
    if not is_plain or eps.number is None:
        return None
    weight = x.writer.constant(np.ones(shape, dtype.numpy), dtype) if weight is None else weight
    attributes: dict[str, Any] = {"axis": -len(axes), "epsilon": float(eps.number)}
    return x.to(dtype).op("LayerNormalization", *_given(dtype, weight, bias), **attributes)
