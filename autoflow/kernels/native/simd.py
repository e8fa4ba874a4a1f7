"""What Numba lacks: pointer arithmetic, vectors, atomics and calls by address."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from autoflow.kernels import lanes, target
from autoflow.kernels.emitting import Emitter, Variable
from autoflow.kernels.lanes import I8, I32, I64, POINTER, VOID, Lanes


def _intrinsic(result: Callable[..., Any] | types.Type) -> Callable[[Callable[..., Any]], Any]:
    """Define an intrinsic from `emit(builder, argument_types, *values)` and its result's type, or a rule for it."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *arguments: types.Type) -> Any:
            kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in arguments]

            def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: list[ir.Value]) -> ir.Value:
                values = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], kinds, strict=True)
                value = emit(builder, kinds, *(context.cast(builder, *triple) for triple in values))
                return context.get_dummy_value() if value is None else value

            returned = result if isinstance(result, types.Type) else result(*kinds)
            return returned(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def _as_word(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.ptrtoint(value, I64) if isinstance(value.type, ir.PointerType) else value


def _untyped(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.inttoptr(_as_word(builder, pointer), POINTER)


@_intrinsic(lambda pointer, _: pointer)
def _advance(builder: ir.IRBuilder, _: Any, pointer: ir.Value, elements: ir.Value) -> ir.Value:
    return builder.gep(pointer, [elements])


@overload(operator.add)
def _add(pointer: Any, elements: Any) -> Any:
    def add(pointer: Any, elements: Any) -> Any:
        return _advance(pointer, elements)

    return add if isinstance(pointer, types.CPointer) and isinstance(elements, types.Integer) else None


@_intrinsic(types.int64)
def address(builder: ir.IRBuilder, _: Any, pointer: ir.Value) -> ir.Value:
    return _as_word(builder, pointer)


@_intrinsic(types.CPointer(types.int64))
def words(builder: ir.IRBuilder, _: Any, place: ir.Value) -> ir.Value:
    """An address or a pointer, as a pointer to 64-bit integers."""
    return builder.inttoptr(_as_word(builder, place), I64.as_pointer())


@_intrinsic(lambda model, _: model)
def pointer_like(builder: ir.IRBuilder, _: Any, model: ir.Value, place: ir.Value) -> ir.Value:
    """An address or a pointer, as a pointer of the same type as `model`."""
    return builder.inttoptr(_as_word(builder, place), model.type)


@_intrinsic(types.int64)
def itemsize(_: Any, kinds: Any, pointer: ir.Value) -> ir.Value:
    return I64(kinds[0].dtype.bitwidth // 8)


@_intrinsic(types.int64)
def call(builder: ir.IRBuilder, _: Any, function: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Call the code at an address with integers and pointers."""
    callee = builder.inttoptr(function, ir.FunctionType(I64, [I64] * len(arguments)).as_pointer())
    return builder.call(callee, [_as_word(builder, argument) for argument in arguments])


def external(name: str, result: ir.Type = I64) -> Any:
    """A C function of the process that takes integers and pointers. A double result comes back as its bits."""

    def emit(builder: ir.IRBuilder, _: Any, *arguments: ir.Value) -> ir.Value:
        value = lanes.call(builder, name, result, *(_as_word(builder, argument) for argument in arguments))
        return builder.bitcast(value, I64)

    emit.__name__ = name
    return _intrinsic(types.int64)(emit)


@_intrinsic(types.int64)
def atomic_load(builder: ir.IRBuilder, _: Any, place: ir.Value) -> ir.Value:
    return builder.load_atomic(place, "seq_cst", 8)


@_intrinsic(types.int64)
def atomic_add(builder: ir.IRBuilder, _: Any, place: ir.Value, amount: ir.Value) -> ir.Value:
    """Add, and return the old value."""
    return builder.atomic_rmw("add", place, amount, "seq_cst")


@_intrinsic(types.int64)
def atomic_swap(builder: ir.IRBuilder, _: Any, place: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("xchg", place, value, "seq_cst")


@_intrinsic(types.void)
def pause(builder: ir.IRBuilder, *_: Any) -> None:
    """Tell the processor that this is a spin loop."""
    if target.IS_X86:
        lanes.call(builder, "llvm.x86.sse2.pause", VOID)


@_intrinsic(types.int64)
def swap_denormal_mode(builder: ir.IRBuilder, _: Any, mode: ir.Value) -> ir.Value:
    """Set the thread's denormal handling to `FLUSH_DENORMALS` or to an earlier result of this function."""
    if not target.IS_X86:
        return I64(0)
    register = cgutils.alloca_once(builder, I32)
    place = builder.bitcast(register, I8.as_pointer())
    lanes.call(builder, "llvm.x86.sse.stmxcsr", VOID, place)
    old = builder.load(register)
    builder.store(builder.or_(builder.and_(old, I32(~FLUSH_DENORMALS)), builder.trunc(mode, I32)), register)
    lanes.call(builder, "llvm.x86.sse.ldmxcsr", VOID, place)
    return builder.zext(builder.and_(old, I32(FLUSH_DENORMALS)), I64)


FLUSH_DENORMALS = 0x8040
"""The flush-to-zero and denormals-are-zero bits of x86's MXCSR register."""


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of one full SIMD register."""

    def __init__(self, element: types.Type) -> None:
        self.dtype = np.dtype(element.name)
        self.count = target.VECTOR_BYTES // self.dtype.itemsize
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(lanes.element_type(kind.dtype), kind.count))


def _emitter(builder: ir.IRBuilder, pointer: types.CPointer) -> tuple[Emitter, np.dtype]:
    vector = Vector(pointer.dtype)
    return Emitter(builder, vector.count), vector.dtype


@_intrinsic(types.int64)
def lane_count(_: Any, kinds: Any, pointer: ir.Value) -> ir.Value:
    """How many of a pointer's elements fill a vector."""
    return I64(Vector(kinds[0].dtype).count)


@_intrinsic(lambda pointer, _: Vector(pointer.dtype))
def load(builder: ir.IRBuilder, kinds: Any, pointer: ir.Value, length: ir.Value) -> ir.Value:
    """A vector of at most `length` elements, filled up with zeros."""
    emitter, dtype = _emitter(builder, kinds[0])
    result, place = Variable(emitter.constant(0, dtype)), _untyped(builder, pointer)
    emitter.whole_or_part(length, lambda part: result.set(emitter.load(place, dtype, part)))
    return result.get().value


@_intrinsic(types.void)
def store(builder: ir.IRBuilder, kinds: Any, pointer: ir.Value, vector: ir.Value, length: ir.Value) -> None:
    """Store at most `length` lanes."""
    emitter, dtype = _emitter(builder, kinds[0])
    value, place = Lanes(builder, vector, dtype), _untyped(builder, pointer)
    emitter.whole_or_part(length, lambda part: emitter.store(place, value, dtype, part))


@_intrinsic(lambda pointer, _: Vector(pointer.dtype))
def splat(builder: ir.IRBuilder, kinds: Any, pointer: ir.Value, number: ir.Value) -> ir.Value:
    """A number in every lane of a vector of the pointer's dtype."""
    emitter, dtype = _emitter(builder, kinds[0])
    return emitter.splat(number, np.dtype(kinds[1].name)).to(dtype).value


def lanewise(formula: Callable[..., Lanes]) -> Any:
    """Make a formula on lanes callable on vectors. The result has the type of its first argument."""

    def emit(builder: ir.IRBuilder, kinds: Any, *vectors: ir.Value) -> ir.Value:
        return formula(*(Lanes(builder, v, kind.dtype) for v, kind in zip(vectors, kinds, strict=True))).value

    emit.__name__ = formula.__name__
    return _intrinsic(lambda first, *_: first)(emit)


def _define_on_vectors(operation: Callable[[Any, Any], Any]) -> None:
    on_vectors = lanewise(operation)

    def implementation(a: Any, b: Any) -> Any:
        return on_vectors(a, b)

    @overload(operation)
    def _(a: Any, b: Any) -> Any:
        return implementation if isinstance(a, Vector) and a == b else None


_define_on_vectors(operator.add)
_define_on_vectors(operator.sub)
