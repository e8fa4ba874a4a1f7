"""Turn fused nests into launches of emitted loop bodies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence

import numpy as np

from autoflow.compiler.folding import folded
from autoflow.compiler.grids import Grid
from autoflow.compiler.nests import Access, Nest, Statement, totalled_as
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.kernels import loader, loop_body
from autoflow.kernels.lanes import Lanes
from autoflow.kernels.loop_body import Body, Operand, Store, Term

_LONG_FORMULAS = range(15, 60)
"""The costs of formulas whose steps mostly wait for each other, so that two vectors are quicker than one at a time."""
_LONG_ROW = 64
_LEAST_COLUMNS = 8


def _converted(x: Lanes) -> Lanes:
    return x


def _loads(nest: Nest) -> Iterator[ir.Buffer]:
    """The buffers that a nest reads from memory, as opposed to from its own statements."""
    made = set()
    for statement in nest.statements:
        yield from (access.buffer for access in statement.inputs if access not in made)
        made.add(statement.out)


def launches(work: Sequence[Nest | ir.Launch]) -> list[ir.Launch]:
    work = [part for piece in work for part in (folded(piece) if isinstance(piece, Nest) else [piece])]
    loaded = {buffer for piece in work for buffer in (_loads(piece) if isinstance(piece, Nest) else piece.reads)}
    return [
        launch
        for piece in work
        for launch in (_Lowering(piece).launches(loaded) if isinstance(piece, Nest) else [piece])
    ]


class _Lowering:
    """Builds a nest's body, and the launch that calls it on each block."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.grid = nest, Grid(nest)
        self.operands: list[Operand] = []
        self.bases: list[ir.View] = []
        self.strides: list[list[int]] = []
        self.terms: dict[Term, int] = {}
        self.dtypes: dict[int, np.dtype] = {}
        self.values: dict[Access, int] = {}
        self.in_memory: list[Access] = []
        """The loads and stores, other than those of partial totals."""
        self.follow_ups: list[ir.Launch] = []

    def launches(self, loaded: Container[ir.Buffer]) -> list[ir.Launch]:
        """The nest's own, and those that combine its blocks' totals. Only what outlives it or is `loaded` is stored."""
        results = {statement.out: self._evaluate(statement) for statement in self.nest.statements}
        kept = [out for out in results if out.buffer.slot is not None or out.buffer in loaded]
        stores = tuple(self._store(out, *results[out]) for out in kept)
        return [self._launch(stores), *self.follow_ups] if stores else []

    def _evaluate(self, statement: Statement) -> tuple[ir.Loop, int]:
        """Add a statement's terms. Return its loop, and the term to store."""
        loop, out, inputs = statement
        for access in inputs:
            if access not in self.values:
                self.values[access] = self._term(Term(access.dtype.numpy, self._operand(access)))
        arguments = tuple(self._cast(self.values[a], dtype) for a, dtype in zip(inputs, loop.casts, strict=True))
        value = self._term(Term(out.dtype.numpy, None, loop.formula, None, arguments)) if loop.formula else arguments[0]
        dtype = totalled_as(loop)
        value = self._cast(value, dtype)
        if loop.reducer and not self.grid.strides(out)[-1]:
            value = self._term(Term(dtype.numpy, reducer=loop.reducer, inputs=(value,)))
        self.values[out] = self._cast(value, out.dtype)
        return loop, value

    def _term(self, term: Term) -> int:
        number = self.terms.setdefault(term, len(self.terms))
        self.dtypes[number] = term.dtype
        return number

    def _cast(self, value: int, dtype: DType) -> int:
        if self.dtypes[value] == dtype.numpy:
            return value
        return self._term(Term(dtype.numpy, formula=_converted, inputs=(value,)))

    def _operand(self, access: Access, strides: Sequence[int] | None = None) -> int:
        """Add an operand, given its strides along the grid's axes and then along rows and columns."""
        if strides is None:
            (*outer, down, across), (height, width) = self.grid.strides(access), self.grid.block
            strides = [*outer, down * height, across * width, down, across]
            if access.buffer.contents is ir.Contents.MEMORY:
                self.in_memory.append(access)
        contents, kind = access.buffer.contents, loop_body.Access
        if contents != ir.Contents.MEMORY:
            how = kind.NUMBER if contents == ir.Contents.NUMBER else kind.INDEX if strides[-1] else kind.ROW_INDEX
        elif strides[-1]:
            how = kind.ADJACENT if strides[-1] == 1 else kind.STRIDED
        else:
            how = kind.ROW if strides[-2] else kind.UNIFORM
        dtype = access.dtype if contents == ir.Contents.MEMORY else dtypes.uint8
        self.operands.append(Operand(access.dtype.numpy, how))
        self.bases.append(ir.View(access.buffer, access.offset, (), (), dtype))
        self.strides.append([stride * dtype.itemsize for stride in strides])
        return len(self.operands) - 1

    def _store(self, out: Access, loop: ir.Loop, value: int) -> Store:
        reducer, dtype = loop.reducer, totalled_as(loop)
        if reducer is None:
            return Store(self._operand(out), value)
        grid, (height, width) = self.grid, self.grid.block
        *outer, down, across = grid.strides(out)
        *_, bands, strips = grid.shape(grid.block)
        shape = (*grid.outer, bands, grid.columns) if across else (*grid.outer, grid.rows, strips)
        final = ir.View(out.buffer, out.offset, shape, (*outer, down, across), out.dtype)
        if all(stride or size == 1 for size, stride in zip(shape, final.strides, strict=True)):
            return Store(self._operand(out), value, reducer if across else None)
        # Each block stores its own totals, and a further nest combines them.
        partial = ir.Builder().temporary(shape, dtype)
        *outer, step, _ = partial.strides
        inner = [step, width, 0, 1] if across else [step * height, 1, step, 0]
        rest = ir.Loop(shape, final, None, [partial], [dtype], reducer, 1, loop.label, loop.position)
        self.follow_ups += _Lowering(Nest.of(rest)).launches([out.buffer])
        operand = self._operand(Access(partial.buffer, 0, dtype, ()), [*outer, *inner])
        return Store(operand, value, reducer if across else None)

    def _launch(self, stores: tuple[Store, ...]) -> ir.Launch:
        grid, loops = self.grid, [statement.loop for statement in self.nest.statements]
        vectors = 2 if grid.columns >= _LONG_ROW and any(loop.cost in _LONG_FORMULAS for loop in loops) else 1
        body = loop_body.address_of(Body(tuple(self.operands), tuple(self.terms), stores, vectors))
        buffers = [base.buffer for base in self.bases]
        label = " + ".join(dict.fromkeys(loop.label for loop in loops))
        positions = tuple(sorted({loop.position for loop in loops}))
        return ir.Launch(
            loader.native("loops.blocks"), math.prod(grid.shape(grid.block)), self._arguments(body, grid.block),
            buffers, [buffers[store.operand] for store in stores], grid.nanoseconds, label, positions,
            twins=self._twins(), bands=self._bands(body),
        )  # fmt: skip

    def _arguments(self, body: int, block: tuple[int, int]) -> tuple[ir.Argument, ...]:
        grid, shape = self.grid, self.grid.shape(block)
        lines: list[Sequence[int]] = list(zip(*self.strides, strict=True))
        if block != grid.block:
            lines[-4:-2] = [[step * size for step in line] for line, size in zip(lines[-2:], block, strict=True)]
        tables = len(self.operands), len(shape), shape, tuple(itertools.chain(*lines))
        return body, self.nest.flushes_denormals, *tables, grid.rows, grid.columns, *block, *self.bases

    def _bands(self, body: int) -> ir.Bands | None:
        """Bands divide the nest's first long axis, if the blocks are taken in that order."""
        nest, grid = self.nest, self.grid
        first = int(grid.sizes[0] == 1)
        axis, sizes = grid.order.index(first), grid.sizes[first:]
        by_columns = axis == len(grid.order) - 1
        if math.prod(grid.shape(grid.block)[:axis]) > 1 or (by_columns and nest.row):
            return None
        views = [ir.View(each.buffer, each.offset, sizes, each.strides(sizes), each.dtype) for each in self.in_memory]
        keeps_blocks = grid.outer or self.follow_ups or not all(total.strides(sizes)[0] for total in nest.totals)
        multiple = grid.block[by_columns] if keeps_blocks and not grid.outer else 1

        def cut(height: int) -> tuple[int, int, Sequence[ir.Argument]]:
            block, per_band = grid.block, height // multiple
            if not keeps_blocks:
                block, per_band = (block[0], height) if by_columns else (height, block[1]), 1
            shape = grid.shape(block)
            return math.prod(shape), per_band * math.prod(shape[axis + 1 :]), self._arguments(body, block)

        most = loop_body.LONGEST_SWEPT_ROW if by_columns and nest.totals else math.inf
        return ir.Bands(sizes[0], views, cut, multiple, _LEAST_COLUMNS if by_columns else 1, most)

    def _twins(self) -> dict[ir.Buffer, list[ir.Buffer]]:
        """For each buffer that is written: those that are only read, and in step with it."""
        whole = {
            buffer: (access.offset, access.dtype.itemsize, access.axes)
            for buffer, (access, *others) in self.nest.accesses.items()
            if not others and all(stride for _, stride in access.axes)
        }
        read = [buffer for buffer in whole if buffer not in self.nest.writes]
        return {out: [b for b in read if whole[b] == whole[out]] for out in whole if out in self.nest.writes}
