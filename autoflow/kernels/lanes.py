"""SIMD values with Python's operators. Using one emits LLVM IR; formulas are written on these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

BOOL, INT32, INT64, UINT16, UINT32, UINT64, FLOAT32, FLOAT64 = map(
    np.dtype, ("?", "i4", "i8", "u2", "u4", "u8", "f4", "f8")
)
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
VOID, POINTER = ir.VoidType(), ir.PointerType()


def is_half(dtype: np.dtype) -> bool:
    return dtype.name in ("float16", "bfloat16")


def element_type(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return I1 if dtype == BOOL else ir.IntType(8 * dtype.itemsize)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a function of the process, declaring it on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return builder.call(function, arguments)


def type_suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an overloaded intrinsic."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(floating: str, signed: str, unsigned: str | None = None, swap: bool = False) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Operand) -> Lanes:
        instruction = floating if self.is_float else signed if self.dtype.kind == "i" else unsigned or signed
        operands = (self.value, self.like(other).value)
        return self.derive(getattr(self.builder, instruction)(*(operands[::-1] if swap else operands)))

    return method


def _comparison(symbol: str) -> Callable[..., Any]:
    def method(self: Lanes, other: Operand) -> Lanes:
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.dtype.kind == "i" else builder.icmp_unsigned
        return self.derive(compare(symbol, self.value, self.like(other).value), BOOL)

    return method


class Lanes:
    """A vector in registers. Arithmetic is IEEE's, never reordered; integers wrap; `/` on them truncates."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    @classmethod
    def constant(cls, builder: ir.IRBuilder, numbers: Sequence[float], dtype: np.dtype) -> Lanes:
        convert = float if dtype.kind == "f" else int
        kind = ir.VectorType(element_type(dtype), len(numbers))
        return cls(builder, ir.Constant(kind, [convert(n) for n in numbers]), dtype)

    @classmethod
    def splat(cls, builder: ir.IRBuilder, scalar: ir.Value, dtype: np.dtype, count: int) -> Lanes:
        single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, I32(0))
        return cls(builder, single, dtype).shuffle([0] * count)

    @property
    def count(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def derive(self, value: ir.Value, dtype: np.dtype | None = None) -> Lanes:
        return Lanes(self.builder, value, self.dtype if dtype is None else dtype)

    def like(self, other: Operand) -> Lanes:
        """`other` as lanes of this width and dtype."""
        if isinstance(other, Lanes):
            return other.to(self.dtype)
        return Lanes.constant(self.builder, [other] * self.count, self.dtype)

    def lane(self, index: int) -> ir.Value:
        return self.builder.extract_element(self.value, I32(index))

    def shuffle(self, indices: Sequence[int], other: Lanes | None = None) -> Lanes:
        order = ir.Constant(ir.VectorType(I32, len(indices)), list(indices))
        return self.derive(self.builder.shuffle_vector(self.value, (self if other is None else other).value, order))

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        """Apply `llvm.<name>`, whose operands and result all have this type."""
        kind, values = self.value.type, [self.like(other).value for other in others]
        return self.derive(call(self.builder, f"llvm.{name}.{type_suffix(kind)}", kind, self.value, *values))

    def libm(self, name: str, *others: Operand) -> Lanes:
        """Call the C library's double-precision function on one lane after another."""
        wide = self.to(FLOAT64)
        operands, result = [wide, *map(wide.like, others)], wide.value
        for i in range(self.count):
            answer = call(self.builder, name, ir.DoubleType(), *(x.lane(i) for x in operands))
            result = self.builder.insert_element(result, answer, I32(i))
        return wide.derive(result).to(self.dtype)

    def any(self) -> ir.Value:
        """Whether any lane of a mask is set, as a scalar to branch on."""
        return call(self.builder, f"llvm.vector.reduce.or.{type_suffix(self.value.type)}", I1, self.value)

    def view(self, dtype: np.dtype) -> Lanes:
        """The same bits, read as another dtype of the same size."""
        return self.derive(self.builder.bitcast(self.value, ir.VectorType(element_type(dtype), self.count)), dtype)

    def to(self, dtype: np.dtype) -> Lanes:
        """Convert. A 16-bit float is rounded to its precision, and stays float32 in registers."""
        if dtype == self.dtype:
            return self
        if is_half(dtype):
            return widen(narrow(self.to(FLOAT32), dtype), dtype)
        if dtype == BOOL:
            return self != 0
        builder, kind = self.builder, ir.VectorType(element_type(dtype), self.count)
        signed, wider = self.dtype.kind == "i", self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        if self.is_float and dtype.kind != "f":
            return self._to_integer(dtype)
        if dtype.kind == "f":
            from_integer = builder.sitofp if signed else builder.uitofp
            convert = from_integer if not self.is_float else builder.fpext if wider else builder.fptrunc
        else:
            convert = builder.trunc if not wider else builder.sext if signed else builder.zext
        return self.derive(convert(self.value, kind), dtype)

    def _to_integer(self, dtype: np.dtype) -> Lanes:
        """Truncate. LLVM leaves NaN and overflow undefined, so they become the lowest integer, as on x86."""
        whole = INT64 if dtype.itemsize == 8 else INT32
        limit = 2.0 ** (8 * whole.itemsize - 1)
        safe = where(abs(self) < limit, self, -limit)
        return self.derive(self.builder.fptosi(safe.value, ir.VectorType(element_type(whole), self.count)), whole).to(
            dtype
        )

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv", "udiv"), _arithmetic("fdiv", "sdiv", "udiv", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Lanes:
        return self.derive((self.builder.fneg if self.is_float else self.builder.neg)(self.value))

    def __invert__(self) -> Lanes:
        return self.derive(self.builder.not_(self.value))

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.is_float else where(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("lanes have no truth value while a kernel is being built: use where()")


Operand = Lanes | float


def where(mask: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    model = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(model, Lanes)
    return model.derive(mask.builder.select(mask.value, model.like(chosen).value, model.like(otherwise).value))


def fma(a: Lanes, b: Operand, c: Operand) -> Lanes:
    """a * b + c, with one rounding where the processor can."""
    return a.intrinsic("fmuladd", b, c)


def isnan(x: Lanes) -> Lanes:
    return x != x


def maximum(a: Lanes, b: Operand) -> Lanes:
    """The larger value, or NaN if either is."""
    return where(isnan(a), a, where(a > b, a, b))


def minimum(a: Lanes, b: Operand) -> Lanes:
    """The smaller value, or NaN if either is."""
    return where(isnan(a), a, where(a < b, a, b))


def clip(x: Lanes, low: Operand, high: Operand) -> Lanes:
    """Limit x to bounds that are not NaN. A NaN in x passes through."""
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


def widen(bits: Lanes, half: np.dtype) -> Lanes:
    """Decode 16-bit floats. Bit operations work on every processor; LLVM's own conversion does not."""
    word = bits.to(UINT32)
    if half.name == "bfloat16":
        return (word << 16).view(FLOAT32)
    magnitude = (word & 0x7FFF) << 13
    finite = (magnitude.view(FLOAT32) * 2.0**112).view(UINT32)
    return (where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite) | ((word & 0x8000) << 16)).view(FLOAT32)


def narrow(x: Lanes, half: np.dtype) -> Lanes:
    """Encode float32 lanes as 16-bit floats, rounding to nearest even."""
    word = x.view(UINT32)
    if half.name == "bfloat16":
        return where(isnan(x), 0x7FC0, (word + 0x7FFF + ((word >> 16) & 1)) >> 16).to(UINT16)
    size = abs(x)
    bits = size.view(UINT32)
    normal = (bits - ((127 - 15) << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).view(UINT32) - 0x3F000000  # the sum's last place is float16's smallest step
    magnitude = where(size < 2.0**-14, subnormal, where(size < 65536.0, normal, 0x7C00))
    return (where(isnan(x), 0x7E00, magnitude) | ((word >> 16) & 0x8000)).to(UINT16)


def lowest(dtype: np.dtype) -> float:
    return -math.inf if dtype.kind == "f" else 0 if dtype == BOOL else np.iinfo(dtype).min


def highest(dtype: np.dtype) -> float:
    return math.inf if dtype.kind == "f" else 1 if dtype == BOOL else np.iinfo(dtype).max
