"""Several steps on each matrix of a batch, as one launch.

A thread takes a matrix through all the steps, and what passes between them stays in its scratch, and so in its cache.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoflow.compiler.products import OPERATIONS_PER_NANOSECOND, best_tile, even
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.ir import View
from autoflow.kernels import layout, loader, packing, target, tile
from autoflow.kernels.pages import LINE_BYTES

ROOM = layout.SCRATCH_BYTES - 8 * layout.TABLE
"""How many bytes a routine's temporaries may take."""

_SCRATCH, _TABLES = ir.Buffer(slot=1), ir.Buffer(slot=2)
_FIRST_OPERAND = 3
_SLAB = 256
"""Longer sides are taken this much at a time, which keeps the tables short and the panels in cache."""


class Panels(NamedTuple):
    """The right operand of products, packed."""

    elements: View
    """As (panel, depth, column)."""
    tile: tile.Tile


def _slot_and_offset(word: int | View) -> tuple[int, int]:
    if isinstance(word, int):
        return 0, word
    assert word.buffer.slot is not None
    return word.buffer.slot, word.offset * word.dtype.itemsize


class Routine:
    """Collects steps on views of two axes, which stand for the matrices of one item."""

    def __init__(self, builder: ir.Builder, batch: Sequence[int], dtype: DType) -> None:
        self.builder, self.batch, self.dtype = builder, tuple(batch), dtype
        self.operands: list[View] = []
        self.writes: list[ir.Buffer] = []
        self.calls: list[int] = []
        self.starts = [0]
        """The first call of each part."""
        self.tables: dict[int, int] = {}
        """The number of the table that counts up in each stride."""
        self.used = 0
        self.operations = 0.0

    def matrix(self, view: View, is_written: bool = False) -> View:
        """An item's part of an operand, whose leading axes are the batch's."""
        self.operands.append(view)
        self.writes += [view.buffer] * is_written
        slot = ir.Buffer(slot=_FIRST_OPERAND + len(self.operands) - 1)
        return View(slot, 0, view.shape[-2:], view.strides[-2:], view.dtype)

    def temporary(self, *shape: int) -> View:
        view = self.builder.temporary(shape, self.dtype)._replace(buffer=_SCRATCH, offset=self.used)
        self.used += even(view.numel + 1, 1, LINE_BYTES // self.dtype.itemsize)
        assert self.used * self.dtype.itemsize <= ROOM
        return view

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Free the temporaries that are made meanwhile."""
        used = self.used
        yield
        self.used = used

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        """Every step belongs to a part. Parts need nothing from each other, and may run on different threads."""
        with self.scope():
            yield
        self.starts.append(len(self.calls) // (2 * layout.CALL_WORDS))

    def call(self, function: int, *arguments: int | View, operations: float = 0) -> None:
        """Call emitted code, which takes a view as its address."""
        for word in (function, *arguments, *[0] * (layout.CALL_WORDS - 1 - len(arguments))):
            self.calls += _slot_and_offset(word)
        self.operations += operations

    def _table(self, stride: int) -> View:
        """The offsets of a slab of elements that lie `stride` apart."""
        number = self.tables.setdefault(stride, len(self.tables))
        return View(_TABLES, number * _SLAB, (_SLAB,), (1,), dtypes.int64)

    def copy_in_panels(self, source: View, width: int, only_finite: bool = False) -> View:
        """A temporary copy as (panel, row, column), with `width` columns to a panel, which must fill whole vectors."""
        (depth, columns), (down, across) = source.shape, source.strides
        panels = self.temporary(-(-columns // width), depth | 1, width)
        pack = packing.address_of(width, across == 1, self.dtype.numpy, only_finite)
        tables, spacing = (self._table(down), self._table(across)), panels.strides[0]
        for first, deep in pieces(depth):
            for left, count in pieces(columns, _SLAB // width * width):
                out = panels.sliced(0, left // width, 1).sliced(1, first, deep)
                part = source.sliced(0, first, deep).sliced(1, left, count)
                self.call(pack, out, part, tables[0], deep, tables[1], count, spacing, operations=part.numel / 2)
        return panels

    def pack(self, b: View, only_finite: bool = False) -> Panels:
        shape, width = best_tile(_SLAB, b.shape[1], self.dtype)
        return Panels(self.copy_in_panels(b, width, only_finite), shape)

    def multiply(self, c: View, a: View, b: Panels, accumulate: bool = False) -> None:
        """`c` = `a` @ the first rows of `b`, or with `accumulate`, `c` += that. The columns of `c` must be adjacent."""
        order = tile.Order.COLUMNS if a.strides[0] == 1 else tile.Order.ROWS if a.strides[1] == 1 else tile.Order.ANY
        function, columns = tile.address_of(b.tile, self.dtype.numpy, order), c.shape[1]
        a_rows, a_steps, c_rows = map(self._table, (*a.strides, c.strides[0]))
        vectors = columns * self.dtype.itemsize / target.VECTOR_BYTES
        for first, deep in pieces(a.shape[1]):
            for top, height in pieces(a.shape[0]):
                self.call(
                    function, a.sliced(0, top, height).sliced(1, first, deep), a_rows, a_steps, deep,
                    b.elements.sliced(1, first, deep), b.elements.shape[1], c.sliced(0, top, height), c_rows,
                    height, columns, 0, accumulate or first > 0, operations=height * deep * vectors,
                )  # fmt: skip

    def launch(self) -> None:
        builder, grid = self.builder, (*self.batch, len(self.starts) - 1)
        # One more table lets packing read past the end of the last.
        tables = tuple(i * stride * self.dtype.itemsize for stride in (*self.tables, 0) for i in range(_SLAB))
        strides = tuple(x.strides[axis] * x.dtype.itemsize for axis in range(len(self.batch)) for x in self.operands)
        arguments: list[ir.Argument] = [tuple(self.calls), tuple(self.starts), tables, len(grid), grid]
        arguments += [len(self.operands), strides, *self.operands]
        reads = [view.buffer for view in self.operands if view.buffer not in self.writes]
        nanoseconds = math.prod(self.batch) * self.operations / OPERATIONS_PER_NANOSECOND
        work = loader.native("routines.run"), math.prod(grid), arguments
        builder.add(ir.Launch(*work, reads, self.writes, nanoseconds, builder.label, (builder.position,)))


def pieces(total: int, most: int = _SLAB) -> list[tuple[int, int]]:
    return [(start, min(most, total - start)) for start in range(0, total, most)]
