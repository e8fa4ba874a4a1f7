"""autoflow's primitives in TensorFlow's ops. A composite needs no entry: its definition is translated.

A translation takes the Writer, the operation, its operands and its settings. It may return NotImplemented,
to leave the op to its definition or to its entry in `twins`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, known
from autoflow.core.spec import dense
from autoflow.graph.operation import Operation, Port
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow.arithmetic import NAMESAKES
from autoflow.graph.tensorflow.export.writer import Unmapped, Value, Writer
from autoflow.ops.elementwise import predicate

Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def enter(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return enter


def _dtype(operation: Operation) -> DType:
    return operation.call.outputs[0].dtype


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


@translates(*_ELEMENTWISE, *_LOGICAL)
def _elementwise(writer: Writer, operation: Operation, *operands: Any) -> Value:
    dtype, name = _dtype(operation), operation.call.op.name
    type = (_LOGICAL if dtype is dtypes.bool else _ELEMENTWISE).get(name)
    if type is None:
        raise Unmapped(f"{name} of {dtype.name}")
    return writer.node(type, *(writer.cast(x, dtype) for x in operands))


@translates(*_COMPARISONS)
def _compare(writer: Writer, operation: Operation, *operands: Any) -> Value:
    specs: Any = operation.call.inputs
    dtype = predicate("", *(spec if ranked(spec) else dense([1], spec.dtype) for spec in specs))[0][0]
    dtype = dtypes.int32 if dtype is dtypes.bool else dtype
    return writer.node(_COMPARISONS[operation.call.op.name], *(writer.cast(x, dtype) for x in operands))


@translates(*_CLASSES)
def _classify(writer: Writer, operation: Operation, x: Port) -> Value:
    real = x if x.spec.dtype.is_floating_point else writer.cast(x, dtypes.float32)
    return writer.node(_CLASSES[operation.call.op.name], real)


@translates("where")
def _where(writer: Writer, operation: Operation, condition: Any, *choices: Any) -> Value:
    values = [writer.cast(choice, _dtype(operation)) for choice in choices]
    return writer.node("SelectV2", writer.cast(condition, dtypes.bool), *values)


@translates(*_REDUCTIONS)
def _reduce(writer: Writer, operation: Operation, x: Any, *, axes: Shape, keepdim: bool, **_: Any) -> Value:
    return writer.node(_REDUCTIONS[operation.call.op.name], writer.cast(x, _dtype(operation)), axes, keep_dims=keepdim)


@translates("softmax")
def _softmax(writer: Writer, operation: Operation, x: Port, *, axes: Shape) -> Any:
    return writer.node("Softmax", x) if axes == (x.spec.ndim - 1,) else NotImplemented


def unbroadcast(writer: Writer, value: Any, shape: Any) -> Value:
    """Sum to a shape, along axes that are found when the graph runs."""
    shape = writer.value(shape)
    axes = writer.nodes("BroadcastGradientArgs", shape, writer.node("Shape", value))[0]
    return writer.node("Reshape", writer.node("Sum", value, axes), shape)


@translates("sum_to_size")
def _sum_to_size(writer: Writer, operation: Operation, x: Port, *, shape: Shape) -> Value:
    if ranked(x.spec):
        pairs = enumerate(zip((1,) * (x.spec.ndim - len(shape)) + shape, x.spec.shape, strict=True))
        changed = {axis: size for axis, (size, old) in pairs if not size == old}  # noqa: SIM201 (unknown sizes)
        if known(*changed.values()):
            axes = [axis for axis, size in changed.items() if size == 1]
            return writer.node("Reshape", writer.node("Sum", x, axes), shape)
    return unbroadcast(writer, x, shape)


@translates("cumsum")
def _cumsum(writer: Writer, operation: Operation, x: Port, links: Port | None, *, axis: int, reverse: bool) -> Value:
    if links is not None:
        raise Unmapped("cumprod")
    return writer.node("Cumsum", x, axis, reverse=reverse)


@translates("matmul")
def _matmul(writer: Writer, operation: Operation, a: Port, b: Port) -> Value:
    return writer.node("MatMul" if a.spec.ndim == b.spec.ndim == 2 else "BatchMatMulV2", a, b)


@translates("identity", "copy")
def _copy(writer: Writer, operation: Operation, x: Any, **_: Any) -> Value:
    return writer.cast(x, _dtype(operation))


@translates("detach")
def _detach(writer: Writer, operation: Operation, x: Port) -> Any:
    if not isinstance(source := writer.values.get(x), Value | None):  # a pool's positions, which no node holds
        return source
    return writer.node("StopGradient", writer.cast(x, _dtype(operation)))


@translates("full")
def _full(writer: Writer, operation: Operation, value: Any, *, shape: Shape, dtype: DType, **_: Any) -> Value:
    return writer.node("Fill", shape, writer.cast(value, dtype))


@translates("arange")
def _arange(writer: Writer, operation: Operation, *, count: int) -> Value:
    return writer.node("Range", *(writer.cast(bound, dtypes.int64) for bound in (0, count, 1)))


def _without_free_sizes(operation: Operation, shape: Shape) -> list[Any]:
    return [size if known(size) else given for size, given in zip(operation.call.outputs[0].shape, shape, strict=True)]


@translates("reshape")
def _reshape(writer: Writer, operation: Operation, x: Any, *, shape: Shape) -> Value:
    return writer.node("Reshape", writer.cast(x, _dtype(operation)), _without_free_sizes(operation, shape))


@translates("expand")
def _expand(writer: Writer, operation: Operation, x: Any, *, shape: Shape) -> Value:
    sizes = [x.spec.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))]
    return writer.node("BroadcastTo", writer.cast(x, _dtype(operation)), sizes)


@translates("broadcast_like")
def _broadcast_like(writer: Writer, operation: Operation, x: Port, model: Port) -> Value:
    return writer.node("BroadcastTo", x, writer.node("Shape", model))


@translates("permute")
def _permute(writer: Writer, operation: Operation, x: Port, *, order: Shape) -> Value:
    return writer.node("Transpose", x, order)


@translates("slice")
def _slice(writer: Writer, operation: Operation, x: Any, *, axis: int, start: int, length: int, step: int) -> Value:
    whole, zeros = (1 << axis) - 1, [0] * axis
    bounds = [*zeros, start], [*zeros, start + length * step], [1] * axis + [step]
    return writer.node("StridedSlice", x, *bounds, begin_mask=whole, end_mask=whole)


def paddings(writer: Writer, pairs: Sequence[Sequence[Any]]) -> Value:
    return writer.node("Reshape", list(itertools.chain(*pairs)), [len(pairs), 2])


@translates("spread")
def _spread(writer: Writer, operation: Operation, x: Port, *, axis: int, start: int, step: int, size: int) -> Value:
    length = x.spec.shape[axis]
    if step == 1:
        sides = [(start, size - start - length) if other == axis else (0, 0) for other in range(x.spec.ndim)]
        return writer.node("Pad", x, paddings(writer, sides))
    return _summed_along(writer, x, writer.node("Range", start, start + length * step, step), axis, size)


@translates("cat")
def _cat(writer: Writer, operation: Operation, *pieces: Port, axis: int) -> Value:
    values = [writer.cast(piece, _dtype(operation)) for piece in pieces]
    return writer.node("ConcatV2", *values, axis) if len(values) > 1 else values[0]


@translates("take")
def _take(writer: Writer, operation: Operation, x: Port, indices: Port, *, axis: int) -> Value:
    return writer.node("GatherV2", x, indices, axis)


def _summed_along(writer: Writer, values: Port, indices: Any, axis: int, size: int) -> Value:
    order = list(range(values.spec.ndim))
    order[0], order[axis] = axis, 0
    totals = writer.node("UnsortedSegmentSum", writer.node("Transpose", values, order), indices, size)
    return writer.node("Transpose", totals, order)


@translates("put")
def _put(writer: Writer, operation: Operation, x: Port, indices: Port, values: Port, *, axis: int, adds: bool) -> Value:
    if not adds:
        raise Unmapped("assignment by index")
    return writer.node("AddV2", x, _summed_along(writer, values, indices, axis, x.spec.shape[axis]))


@translates("check")
def _check(
    writer: Writer, operation: Operation, x: Port, *, low: int, high: int, exempt: int | None, **_: Any
) -> Value:
    values = writer.cast(x, dtypes.int64)
    above = writer.node("GreaterEqual", values, writer.cast(low, dtypes.int64))
    below = writer.node("Less", values, writer.cast(high, dtypes.int64))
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


@translates("random_bits")
def _bits(writer: Writer, operation: Operation, state: Port, *, shape: Shape, **_: Any) -> _Bits:
    return _Bits(shape)


@translates("fraction")
def _fraction(writer: Writer, operation: Operation, bits: Port, model: Any) -> Value:
    return writer.node("RandomUniform", writer.values[bits].shape, dtype=_dtype(operation))


_PRIME = 2**31 - 1


@translates("draws")
def _draws(writer: Writer, operation: Operation, state: Port, query: Port) -> Value:
    """The word that attention's dropout draws for each query is a number below the prime."""
    fraction = writer.node("RandomUniform", (*query.spec.shape[:-1], 1), dtype=dtypes.float64)
    return writer.cast(writer.node("Mul", fraction, writer.cast(_PRIME, dtypes.float64)), dtypes.int64)


@translates("survives")
def _survives(writer: Writer, operation: Operation, draw: Port, key: Port, p: Any) -> Value:
    """Squaring modulo a prime hashes each key's position without bitwise ops."""
    prime, word = writer.cast(_PRIME, dtypes.int64), writer.cast(key, dtypes.int64)
    for _ in range(4):
        word = writer.node("FloorMod", writer.node("AddV2", word, draw), prime)
        word = writer.node("FloorMod", writer.node("Mul", word, word), prime)
    fraction = writer.node("RealDiv", writer.cast(word, dtypes.float64), writer.cast(_PRIME, dtypes.float64))
    return writer.node("GreaterEqual", fraction, writer.cast(p, dtypes.float64))
