"""The emitter of fused loops: formulas and reductions over one block of rows and columns.

A body is called as `body(addresses, row_strides, column_strides, rows, columns, scratch)`, with one
entry per operand in each table. It sweeps each row once per level of row totals that its terms wait
for. Stores happen in the last sweep, after every load, so a body may overwrite what it reads.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import cache, lanes, layout, loader, target
from autoflow.kernels.emitting import Emitter, Part, Variable
from autoflow.kernels.lanes import FLOAT32, FLOAT64, I64, INT64, POINTER, Lanes

Formula = Callable[..., Lanes]
"""A module-level function on lanes. Its file's hash keys the cache, so it may call only that file and `kernels`."""

LONGEST_SWEPT_ROW = 8192
"""The most columns that a body with several sweeps, or with column totals, may be given."""

MOST_STATEMENTS = 40
"""The most ops to fuse. Scratch has room for a row of each one's values, kept for a later sweep."""

_ROW_BYTES = 8 * LONGEST_SWEPT_ROW + 512


class Access(enum.Enum):
    NUMBER = "the address itself, as an int64 or a float64"
    UNIFORM = "one element for the whole block"
    ROW = "one element per row"
    ADJACENT = "columns next to each other"
    STRIDED = "columns a stride apart"
    INDEX = "the address itself, advanced by the strides"
    ROW_INDEX = "the address itself, advanced from row to row"


class Reducer(NamedTuple):
    combine: Formula
    identity: Callable[[np.dtype], float]
    rounds: bool = False
    """Whether the order of combining shows in the result."""


class Operand(NamedTuple):
    dtype: np.dtype
    access: Access


class Term(NamedTuple):
    """A value: an operand's, a formula of earlier terms, or the row total of one."""

    dtype: np.dtype
    operand: int | None = None
    formula: Formula | None = None
    reducer: Reducer | None = None
    inputs: tuple[int, ...] = ()


class Store(NamedTuple):
    """With a reducer, the operand receives the term's totals down the block's columns."""

    operand: int
    term: int
    reducer: Reducer | None = None


class Body(NamedTuple):
    operands: tuple[Operand, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    vectors: int
    """How many to work on at once."""


def _describe(part: object) -> str:
    if isinstance(part, tuple):
        return f"({','.join(map(_describe, part))})"
    if isinstance(part, types.FunctionType):
        assert not part.__closure__ and not part.__defaults__, f"the cache cannot tell closures of {part} apart"
        code = part.__code__
        return f"{code.co_name}:{code.co_firstlineno}:{cache.file_digest(code.co_filename)[:16]}"
    return str(part)


@functools.cache
def address_of(body: Body) -> int:
    return loader.load(_describe(body), lambda: _BodyEmitter(body).emit())


class _Varies(enum.IntEnum):
    NEVER = 0
    BY_ROW = 1
    BY_COLUMN = 2


_VARIES = {
    Access.NUMBER: _Varies.NEVER,
    Access.UNIFORM: _Varies.NEVER,
    Access.ROW: _Varies.BY_ROW,
    Access.ROW_INDEX: _Varies.BY_ROW,
}


def _in_registers(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if lanes.is_half(dtype) else dtype


class _BodyEmitter:
    def __init__(self, body: Body) -> None:
        self.operands, self.terms, self.stores, vectors = body
        self.varies: list[_Varies] = []
        self.ready: list[int] = []  # the first sweep in which each term can be known
        for term in self.terms:
            if term.operand is not None:
                varies = _VARIES.get(self.operands[term.operand].access, _Varies.BY_COLUMN)
            else:
                varies = _Varies.BY_ROW if term.reducer else max(self.varies[i] for i in term.inputs)
            self.varies.append(varies)
            self.ready.append(max((self.ready[i] for i in term.inputs), default=0) + bool(term.reducer))
        wide = [term.dtype for term, varies in zip(self.terms, self.varies, strict=True) if varies == _Varies.BY_COLUMN]
        count = vectors * target.VECTOR_BYTES // (8 if FLOAT64 in wide and FLOAT32 not in wide else 4)
        self.emitter = Emitter.function([POINTER, POINTER, POINTER, I64, I64, POINTER], count)
        self.builder = self.emitter.builder
        addresses, row_strides, column_strides, self.rows, self.columns, self.scratch = self.builder.function.args
        self.words, self.row_strides, self.column_strides = (
            [self.emitter.word(table, i) for i in range(len(self.operands))]
            for table in (addresses, row_strides, column_strides)
        )
        self.starts = self.bases = [self.builder.inttoptr(word, POINTER) for word in self.words]
        self.known: dict[int, Lanes] = {}
        self.scratch_rows = 0
        self.stashed: dict[int, ir.Value] = {}
        self.totals: dict[Store, ir.Value] = {}
        """Where each store's column totals are kept until the last row."""

    def emit(self) -> llvm.ModuleRef:
        emitter = self.emitter
        wide = [s for s in self.stores if self.operands[s.operand].access in (Access.ADJACENT, Access.STRIDED)]
        sweeps = self._schedule(wide)
        self.totals = {store: self._scratch_row() for store in wide if store.reducer}
        if self.totals:
            self._across(self._clear_totals)
        self._learn(_Varies.NEVER, 0)
        with emitter.loop(I64(0), self.rows) as row:
            self.starts = [
                emitter.at(*pair) for pair in zip(self.bases, [row] * len(self.bases), self.row_strides, strict=True)
            ]
            for number, computed in enumerate(sweeps):
                self._learn(_Varies.BY_ROW, number)
                later = {i for terms in sweeps[number + 1 :] for i in terms}
                self._sweep(number, computed, later, wide if number == len(sweeps) - 1 else [])
            self._learn(_Varies.BY_ROW, len(sweeps))
            for operand, term, _ in (store for store in self.stores if store not in wide):
                emitter.store_one(self.starts[operand], self.known[term], self.operands[operand].dtype)
        if self.totals:
            self.starts = self.bases
            self._across(self._store_totals)
        return emitter.finish()

    def _scratch_row(self) -> ir.Value:
        self.scratch_rows += 1
        assert (self.scratch_rows + 1) * _ROW_BYTES <= layout.SCRATCH_BYTES
        return self.emitter.at(self.scratch, self.scratch_rows - 1, _ROW_BYTES)

    def _totals(self, sweep: int) -> list[int]:
        return [i for i, term in enumerate(self.terms) if term.reducer and self.ready[i] == sweep + 1]

    def _schedule(self, wide: list[Store]) -> list[list[int]]:
        """For each sweep, the terms that it loads, computes or fetches from an earlier sweep's stash."""
        count = max([*self.ready, *(self.ready[store.term] + 1 for store in wide)])
        sweeps: list[list[int]] = []
        earlier: set[int] = set()
        for number in range(count):
            wanted = {self.terms[i].inputs[0] for i in self._totals(number)}
            wanted.update(store.term for store in wide if number == count - 1)
            for i in reversed(range(len(self.terms))):
                if i in wanted and i not in earlier and self.varies[i] == _Varies.BY_COLUMN:
                    wanted.update(self.terms[i].inputs)
            sweeps.append(sorted(i for i in wanted if self.varies[i] == _Varies.BY_COLUMN))
            earlier |= wanted
        return sweeps

    def _learn(self, varies: _Varies, sweep: int) -> None:
        """Compute the terms that are constant along a row, as far as they can be known before `sweep`."""
        for i, term in enumerate(self.terms):
            if self.varies[i] == varies and self.ready[i] <= sweep and i not in self.known:
                self.known[i] = self._compute(term, self.known, I64(0), None)

    def _across(self, step: Callable[[ir.Value, Part | None, int], None], unroll: int = 1) -> None:
        """Visit a row's columns: `unroll` vectors at a time, then one at a time, then a masked remainder."""
        builder, count, start = self.builder, self.emitter.count, I64(0)
        for width in sorted({unroll, 1}, reverse=True):
            stop = builder.and_(self.columns, I64(-width * count))
            with self.emitter.loop(start, stop, width * count) as column:
                for copy in range(width):
                    step(builder.add(column, I64(copy * count)), None, copy)
            start = stop
        with builder.if_then(builder.icmp_signed("<", start, self.columns)):
            step(start, self.emitter.first(builder.sub(self.columns, start)), 0)

    def _sweep(self, number: int, computed: list[int], later: set[int], stores: list[Store]) -> None:
        emitter, totals = self.emitter, self._totals(number)
        unroll = 2 if totals and len(computed) <= 4 and not stores else 1  # hides the latency of combining
        partials = {i: [Variable(self._identity(self.terms[i])) for _ in range(unroll)] for i in totals}
        fresh = [i for i in computed if i in later and i not in self.stashed and self.terms[i].operand is None]
        stash = {i: self._scratch_row() for i in fresh}

        def step(column: ir.Value, part: Part | None, copy: int) -> None:
            values = dict(self.known)
            for i in computed:
                dtype = _in_registers(self.terms[i].dtype)
                if i in self.stashed:
                    values[i] = emitter.load(emitter.at(self.stashed[i], column, dtype.itemsize), dtype)
                else:
                    values[i] = self._compute(self.terms[i], values, column, part)
                if i in stash:
                    emitter.store(emitter.at(stash[i], column, dtype.itemsize), values[i], dtype)
            for i in totals:
                term, partial = self.terms[i], partials[i][copy]
                assert term.reducer is not None
                combined = term.reducer.combine(partial.get(), values[term.inputs[0]])
                partial.set(combined if part is None else lanes.where(part.mask, combined, partial.get()))
            for store in stores:
                if store.reducer:
                    place, dtype = self._total_at(store, column)
                    emitter.store(place, store.reducer.combine(emitter.load(place, dtype), values[store.term]), dtype)
                else:
                    self._store(store.operand, column, part, values[store.term])

        self._across(step, unroll)
        self.stashed.update(stash)
        for i in totals:
            self.known[i] = self._fold(self.terms[i], partials[i])

    def _identity(self, term: Term) -> Lanes:
        assert term.reducer is not None
        return self.emitter.constant(term.reducer.identity(term.dtype), term.dtype)

    def _fold(self, term: Term, partials: list[Variable]) -> Lanes:
        """Combine every lane of the partial totals; each lane ends with the whole total."""
        assert term.reducer is not None
        total = functools.reduce(term.reducer.combine, [partial.get() for partial in partials])
        distance = total.count
        while distance := distance // 2:
            total = term.reducer.combine(total, total.shuffle([i ^ distance for i in range(total.count)]))
        return total.shuffle([0] * total.count)

    def _total_at(self, store: Store, column: ir.Value) -> tuple[ir.Value, np.dtype]:
        dtype = self.terms[store.term].dtype
        return self.emitter.at(self.totals[store], column, dtype.itemsize), dtype

    def _clear_totals(self, column: ir.Value, *_: object) -> None:
        for store in self.totals:
            place, dtype = self._total_at(store, column)
            self.emitter.store(place, self._identity(Term(dtype, reducer=store.reducer)), dtype)

    def _store_totals(self, column: ir.Value, part: Part | None, _: int) -> None:
        for store in self.totals:
            self._store(store.operand, column, part, self.emitter.load(*self._total_at(store, column)))

    def _compute(self, term: Term, values: dict[int, Lanes], column: ir.Value, part: Part | None) -> Lanes:
        if term.operand is not None:
            return self._load(term.operand, column, part)
        assert term.formula is not None
        return term.formula(*(values[i] for i in term.inputs)).to(term.dtype)

    def _place(self, operand: int, column: ir.Value) -> tuple[ir.Value, ir.Value | None]:
        dtype, access = self.operands[operand]
        stride = None if access == Access.ADJACENT else self.column_strides[operand]
        return self.emitter.at(self.starts[operand], column, dtype.itemsize if stride is None else stride), stride

    def _load(self, operand: int, column: ir.Value, part: Part | None) -> Lanes:
        emitter, (dtype, access) = self.emitter, self.operands[operand]
        if access == Access.NUMBER:
            word = emitter.splat(self.words[operand], INT64)
            return word.view(FLOAT64) if dtype == FLOAT64 else word.to(dtype)
        if access in (Access.UNIFORM, Access.ROW):
            return emitter.load_one(self.starts[operand], dtype)
        address, stride = self._place(operand, column)
        if access in (Access.INDEX, Access.ROW_INDEX):
            return emitter.splat(self.builder.ptrtoint(address, I64), INT64) + emitter.positions() * emitter.splat(
                stride, INT64
            )
        return emitter.load(address, dtype, part, stride)

    def _store(self, operand: int, column: ir.Value, part: Part | None, value: Lanes) -> None:
        address, stride = self._place(operand, column)
        self.emitter.store(address, value, self.operands[operand].dtype, part, stride)
