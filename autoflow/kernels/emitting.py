"""Functions, loops, loads and stores for the kernels that are emitted as LLVM IR."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import lanes, target
from autoflow.kernels.lanes import BOOL, I8, I32, I64, INT32, INT64, POINTER, UINT16, VOID, Lanes, call, type_suffix
from autoflow.kernels.loader import ENTRY


def _stored(dtype: np.dtype) -> np.dtype:
    return UINT16 if lanes.is_half(dtype) else np.dtype("u1") if dtype == BOOL else dtype


def _decode(raw: Lanes, dtype: np.dtype) -> Lanes:
    return lanes.widen(raw, dtype) if lanes.is_half(dtype) else raw.to(dtype)


def _encode(value: Lanes, dtype: np.dtype) -> Lanes:
    return lanes.narrow(value.to(lanes.FLOAT32), dtype) if lanes.is_half(dtype) else value.to(dtype).to(_stored(dtype))


class Part(NamedTuple):
    """The lanes of a vector that are in use at the end of a row."""

    length: ir.Value
    mask: Lanes


class Emitter:
    """Emits memory accesses `count` lanes wide. Offsets and strides are in bytes."""

    def __init__(self, builder: ir.IRBuilder, count: int) -> None:
        self.builder, self.count = builder, count

    @classmethod
    def function(cls, arguments: list[ir.Type], count: int) -> Emitter:
        """Start a module's entry function."""
        function = ir.Function(ir.Module(), ir.FunctionType(VOID, arguments), ENTRY)
        function.attributes.add("nounwind")
        return cls(ir.IRBuilder(function.append_basic_block()), count)

    def finish(self) -> llvm.ModuleRef:
        self.builder.ret_void()
        # Without this, LLVM splits 512-bit vectors on processors that are tuned to prefer 256.
        wide = f'nounwind "min-legal-vector-width"="{8 * target.VECTOR_BYTES}"'
        return llvm.parse_assembly(str(self.builder.module).replace("nounwind", wide))

    @contextlib.contextmanager
    def loop(self, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        """`for index in range(start, stop, step)`."""
        builder = self.builder
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = builder.add(index, I64(step), flags=["nsw"])
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        builder.position_at_end(after)

    def at(self, base: ir.Value, index: ir.Value | int, stride: ir.Value | int = 1) -> ir.Value:
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        return self.builder.gep(base, [self.builder.mul(index, stride)], source_etype=I8)

    def word(self, table: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.load(self.at(table, index, 8), typ=I64)

    def prefetch(self, address: ir.Value) -> None:
        call(self.builder, "llvm.prefetch.p0", VOID, address, I32(0), I32(3), I32(1))

    def constant(self, number: float, dtype: np.dtype) -> Lanes:
        return Lanes.constant(self.builder, [number] * self.count, dtype)

    def splat(self, scalar: ir.Value, dtype: np.dtype) -> Lanes:
        return Lanes.splat(self.builder, scalar, dtype, self.count)

    def positions(self, dtype: np.dtype = INT64) -> Lanes:
        return Lanes.constant(self.builder, range(self.count), dtype)

    def first(self, length: ir.Value) -> Part:
        """The first `length` lanes. The length must be less than all of them, and fit 32 bits."""
        return Part(length, self.positions(INT32) < self.splat(self.builder.trunc(length, I32), INT32))

    def whole_or_part(self, length: ir.Value, access: Callable[[Part | None], None]) -> None:
        """Emit an access twice: for when `length` fills a vector, and for when it is less."""
        is_whole = self.builder.icmp_signed(">=", length, I64(self.count))
        with self.builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                access(None)
            with partial:
                access(self.first(call(self.builder, "llvm.smax.i64", I64, length, I64(0))))

    def load_one(self, address: ir.Value, dtype: np.dtype) -> Lanes:
        """One element, in every lane."""
        stored = _stored(dtype)
        return _decode(self.splat(self.builder.load(address, typ=lanes.element_type(stored), align=1), stored), dtype)

    def store_one(self, address: ir.Value, value: Lanes, dtype: np.dtype) -> None:
        self.builder.store(_encode(value, dtype).lane(0), address, align=1)

    def load(
        self, address: ir.Value, dtype: np.dtype, part: Part | None = None, stride: ir.Value | None = None
    ) -> Lanes:
        """Adjacent or strided elements. Lanes outside the part are zero and touch no memory."""
        zero = self.constant(0, _stored(dtype))
        if stride is not None and part is None:
            raw = zero.value
            for i in range(self.count):
                element = self.builder.load(self.at(address, i, stride), typ=raw.type.element, align=1)
                raw = self.builder.insert_element(raw, element, I32(i))
        elif stride is not None:
            raw = self._masked("gather", zero, self._spread(address, stride), part)
        elif part is not None:
            raw = self._masked("load", zero, address, part)
        else:
            raw = self.builder.load(address, typ=zero.value.type, align=1)
        return _decode(zero.derive(raw), dtype)

    def store(
        self, address: ir.Value, value: Lanes, dtype: np.dtype, part: Part | None = None, stride: ir.Value | None = None
    ) -> None:
        if stride is None:
            self.store_all([(address, value)], dtype, part)
        else:
            self._masked("scatter", _encode(value, dtype), self._spread(address, stride), part)

    def store_all(self, stores: Sequence[tuple[ir.Value, Lanes]], dtype: np.dtype, part: Part | None) -> None:
        """Store the same part of several vectors, each at its address."""
        builder, raws = self.builder, [(address, _encode(value, dtype)) for address, value in stores]
        if part is None or target.has("avx512f"):
            for address, raw in raws:
                if part is None:
                    builder.store(raw.value, address, align=1)
                else:
                    self._masked("store", raw, address, part)
            return
        # Without AVX-512, a masked store is absent or takes dozens of cycles. Halves, quarters and so on are quick.
        rests, width = [Variable(raw) for _, raw in raws], self.count
        while width := width // 2:
            with builder.if_then(builder.icmp_signed("!=", builder.and_(part.length, I64(width)), I64(0))):
                done = builder.and_(part.length, I64(-2 * width))
                for (address, _), rest in zip(raws, rests, strict=True):
                    builder.store(
                        rest.get().shuffle(range(width)).value, self.at(address, done, dtype.itemsize), align=1
                    )
                    rest.set(rest.get().shuffle([(i + width) % self.count for i in range(self.count)]))

    def _spread(self, address: ir.Value, stride: ir.Value) -> ir.Value:
        offsets = self.positions() * self.splat(stride, INT64)
        addresses = offsets + self.splat(self.builder.ptrtoint(address, I64), INT64)
        return self.builder.inttoptr(addresses.value, ir.VectorType(POINTER, self.count))

    def _masked(self, access: str, data: Lanes, place: ir.Value, part: Part | None) -> ir.Value:
        kind, enabled = data.value.type, (self.constant(1, BOOL) if part is None else part.mask).value
        pointers = f"v{self.count}p0" if isinstance(place.type, ir.VectorType) else "p0"
        name = f"llvm.masked.{access}.{type_suffix(kind)}.{pointers}"
        if access in ("load", "gather"):
            return call(self.builder, name, kind, place, I32(1), enabled, data.value)
        return call(self.builder, name, VOID, data.value, place, I32(1), enabled)


class Variable:
    """Lanes that a loop updates."""

    def __init__(self, initial: Lanes) -> None:
        self.model, builder = initial, initial.builder
        block = builder.block
        builder.position_at_start(builder.function.entry_basic_block)
        self.slot = builder.alloca(initial.value.type)
        builder.position_at_end(block)
        self.set(initial)

    def get(self) -> Lanes:
        return self.model.derive(self.model.builder.load(self.slot))

    def set(self, value: Lanes) -> None:
        self.model.builder.store(value.value, self.slot)
