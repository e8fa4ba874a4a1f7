"""Turn fused nests into launches of emitted loop bodies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence

import numpy as np

from autoflow.compiler.folding import folded
from autoflow.compiler.nests import Access, Nest, Statement, totalled_as
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape
from autoflow.kernels import loader, loop_body
from autoflow.kernels.lanes import Lanes
from autoflow.kernels.loop_body import Body, Operand, Store, Term

_BLOCK_ELEMENTS = 8192
_ROWS_PER_TOTAL = 128
"""Column totals are taken over this many rows, and then over those totals: accurate, and alike on any threads."""
_ROUND_ROWS = 16
"""Blocks of column totals cannot be cut again for a chain, so their heights should suit other launches too."""
_BLOCK_NANOSECONDS = 3000
_NANOSECONDS_PER_OPERATION = 0.04
_LONG_FORMULAS = range(15, 60)
"""The costs of formulas whose steps mostly wait for each other, so that two vectors are quicker than one at a time."""
_LONG_ROW = 64
_LEAST_COLUMNS = 8
_STRIDED_COST = 16
_ROW_COST = 16
"""Starting a row takes about as long as this many elements."""


def _block(size: int, most: int, multiple: int) -> int:
    """The size of equal blocks of about `most` at most. An even number of them shares out best."""
    count = -(-size // most)
    return min(size, -(-size // ((count + count % 2 * (count > 1)) * multiple)) * multiple)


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
    """Builds a nest's body, and cuts its space into a grid of blocks."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.sizes = nest, nest.sizes
        # Too short a row would waste most lanes.
        self.is_transposed = not nest.row and self.sizes[-1] <= 3 and self.sizes[-2] >= 16
        *self.outer, self.rows, self.columns = self._arranged(self.sizes)
        self.steps = [self._strides(access)[-2:] for accesses in nest.accesses.values() for access in accesses]
        """How far each access moves down the rows and across the columns."""
        self.nanoseconds = self._time()
        self._choose_blocks()
        self.operands: list[Operand] = []
        self.bases: list[ir.Argument] = []
        self.strides: list[list[int]] = []
        self.moved: list[Access] = []
        """The loads and stores, other than those of partial totals."""
        self.terms: dict[Term, int] = {}
        self.dtypes: list[np.dtype] = []
        """Each term's."""
        self.follow_ups: list[ir.Launch] = []
        self.values: dict[Access, int] = {}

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
        if loop.reducer and not self._strides(out)[-1]:
            value = self._term(Term(dtype.numpy, reducer=loop.reducer, inputs=(value,)))
        self.values[out] = self._cast(value, out.dtype)
        return loop, value

    def _arranged(self, values: Shape) -> Shape:
        return (*values[:-2], values[-1], values[-2]) if self.is_transposed else values

    def _strides(self, access: Access) -> Shape:
        return self._arranged(access.strides(self.sizes))

    def _time(self) -> float:
        operations: float = sum(_STRIDED_COST if abs(step) > 1 else step * step for _, step in self.steps)
        operations += sum(statement.loop.cost for statement in self.nest.statements)
        return self.nest.total // self.columns * (self.columns + _ROW_COST) * operations * _NANOSECONDS_PER_OPERATION

    def _choose_blocks(self) -> None:
        totals_columns = any(self._strides(total)[-1] for total in self.nest.totals)
        transposes = any(0 < abs(down) < abs(across) and abs(across) > 8 for down, across in self.steps)
        elements = max(256, min(_BLOCK_ELEMENTS, int(self.nest.total * _BLOCK_NANOSECONDS / self.nanoseconds)))
        widest = 64 if transposes else 1024 if totals_columns else elements
        self.block_columns = self.nest.row or _block(self.columns, widest, 64)
        tallest = _ROWS_PER_TOTAL if totals_columns else max(1, elements // self.block_columns)
        if totals_columns and self.nanoseconds * tallest / self.rows > 4 * _BLOCK_NANOSECONDS * math.prod(self.outer):
            tallest //= 4 if self.rows < 8 * tallest else 1
        self.block_rows = _block(self.rows, tallest, _ROUND_ROWS if totals_columns else 1)
        self.grid = self._grid(self.block_rows, self.block_columns)

    def _grid(self, block_rows: int, block_columns: int) -> tuple[int, ...]:
        return (*self.outer, -(-self.rows // block_rows), -(-self.columns // block_columns))

    def _term(self, term: Term) -> int:
        number = self.terms.setdefault(term, len(self.terms))
        self.dtypes[number : number + 1] = [term.dtype]
        return number

    def _cast(self, value: int, dtype: DType) -> int:
        if self.dtypes[value] == dtype.numpy:
            return value
        return self._term(Term(dtype.numpy, formula=_converted, inputs=(value,)))

    def _operand(self, access: Access, strides: Sequence[int] | None = None) -> int:
        """Add an operand, given its strides along the grid's axes and then along rows and columns."""
        if strides is None:
            *outer, down, across = self._strides(access)
            if access.buffer.contents is ir.Contents.MEMORY:
                self.moved.append(access)
            strides = [*outer, down * self.block_rows, across * self.block_columns, down, across]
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
        *outer, down, across = self._strides(out)
        shape = (*self.grid[:-1], self.columns) if across else (*self.outer, self.rows, self.grid[-1])
        final = ir.View(out.buffer, out.offset, shape, (*outer, down, across), out.dtype)
        if all(stride or size == 1 for size, stride in zip(shape, final.strides, strict=True)):
            return Store(self._operand(out), value, reducer if across else None)
        # Each block stores its own totals, and a further nest combines them.
        partial = ir.Builder().temporary(shape, dtype)
        *outer, step, _ = partial.strides
        inner = [step, self.block_columns, 0, 1] if across else [step * self.block_rows, 1, step, 0]
        rest = ir.Loop(shape, final, None, [partial], [dtype], reducer, 1, loop.label, loop.position)
        self.follow_ups += _Lowering(Nest.of(rest)).launches([out.buffer])
        operand = self._operand(Access(partial.buffer, 0, dtype, ()), [*outer, *inner])
        return Store(operand, value, reducer if across else None)

    def _arguments(self, block_rows: int, block_columns: int) -> tuple[ir.Argument, ...]:
        lines, grid = list(zip(*self.strides, strict=True)), self._grid(block_rows, block_columns)
        if (block_rows, block_columns) != (self.block_rows, self.block_columns):
            lines[-4:-2] = (step * block_rows for step in lines[-2]), (step * block_columns for step in lines[-1])
        table = (len(self.operands), len(grid), grid, tuple(itertools.chain(*lines)))
        return (
            self.body,
            self.nest.flushes_denormals,
            *table,
            self.rows,
            self.columns,
            block_rows,
            block_columns,
            *self.bases,
        )

    def _bands(self) -> ir.Bands | None:
        """Bands divide the nest's first axis: the grid's first, or the columns if one block holds all the rows."""
        first = int(self.sizes[0] == 1)
        axis, sizes = self._arranged(tuple(range(len(self.sizes)))).index(first), self.sizes[first:]
        by_columns = axis == len(self.sizes) - 1
        if by_columns and (self.nest.row or self.grid[-2] > 1):
            return None
        views = [
            ir.View(access.buffer, access.offset, sizes, access.strides(sizes), access.dtype) for access in self.moved
        ]
        unit = 1 if self.outer else self.block_columns if by_columns else self.block_rows
        is_fixed = bool(self.outer or self.follow_ups) or any(not t.strides(sizes)[0] for t in self.nest.totals)

        def cut(height: int) -> tuple[int, int, Sequence[ir.Argument]]:
            blocks = [self.block_rows, self.block_columns]
            if not is_fixed:
                blocks[by_columns] = height
            grid = self._grid(*blocks)
            per_band = math.prod(grid[axis + 1 :]) * (height // unit if is_fixed else 1)
            return math.prod(grid), per_band, self._arguments(*blocks)

        most = loop_body.LONGEST_SWEPT_ROW if by_columns and self.nest.totals else math.inf
        return ir.Bands(sizes[0], views, cut, unit if is_fixed else 1, _LEAST_COLUMNS if by_columns else 1, most)

    def _launch(self, stores: tuple[Store, ...]) -> ir.Launch:
        is_slow = any(s.loop.cost in _LONG_FORMULAS for s in self.nest.statements)
        vectors = 2 if is_slow and self.columns >= _LONG_ROW else 1
        self.body = loop_body.address_of(Body(tuple(self.operands), tuple(self.terms), stores, vectors))
        arguments = self._arguments(self.block_rows, self.block_columns)
        buffers = [base.buffer for base in self.bases if isinstance(base, ir.View)]
        label = " + ".join(dict.fromkeys(statement.loop.label for statement in self.nest.statements))
        positions = tuple(sorted({statement.loop.position for statement in self.nest.statements}))
        written = [buffers[store.operand] for store in stores]
        function, items = loader.native("loops.blocks"), math.prod(self.grid)
        return ir.Launch(
            function, items, arguments, buffers, written, self.nanoseconds, label, positions,
            twins=self._twins(), bands=self._bands(),
        )  # fmt: skip

    def _twins(self) -> dict[ir.Buffer, list[ir.Buffer]]:
        """For each buffer that is written: those that are only read, and in step with it."""
        whole = {
            buffer: (access.offset, access.dtype.itemsize, access.axes)
            for buffer, (access, *others) in self.nest.accesses.items()
            if not others and all(stride for _, stride in access.axes)
        }
        read = [buffer for buffer in whole if buffer not in self.nest.writes]
        return {out: [b for b in read if whole[b] == whole[out]] for out in whole if out in self.nest.writes}
