"""The register tile that every matrix product and convolution runs on.

    tile(a, a_rows, a_steps, depth, b, panel_depth, c, c_rows, rows, columns, bias, accumulate)

sets `c[i, j] = sum(a[i, k] * b[k, j])`, plus `bias[j]` if that is not null, or plus the old `c[i, j]`
on `accumulate`. Element `a[i, k]` lies `a_rows[i] + a_steps[k]` bytes past `a`: two tables of offsets
describe any strided matrix, and the overlapping windows of a convolution as well. `b` is packed in
panels, each `panel_depth` rows of the tile's width. Row `i` of `c` starts `c_rows[i]` bytes past `c`.
"""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import loader, target
from autoflow.kernels.emitting import Emitter, Part, Variable
from autoflow.kernels.lanes import I64, POINTER, call, fma
from autoflow.kernels.pages import LINE_BYTES

_SHORT_ROWS = 4
"""The height of the tiles that finish off the rows where that wastes less."""
_UNROLL = 4
"""Fewer instructions matter when another thread shares the core."""


def smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return call(builder, "llvm.smin.i64", I64, a, b)


class Tile(NamedTuple):
    rows: int
    vectors: int
    efficiency: float
    """The share of the processor's peak that the shape can reach, relative to the best one."""

    @property
    def grain(self) -> int:
        """Tall and short tiles together cover multiples of this many rows exactly."""
        return math.gcd(self.rows, _SHORT_ROWS)


TILES: tuple[Tile, ...]
if target.VECTOR_REGISTERS == 32:
    TILES = (Tile(6, 4, 1.0), Tile(8, 3, 0.98), Tile(8, 2, 0.9), Tile(8, 1, 0.6))
else:
    TILES = (Tile(6, 2, 1.0), Tile(4, 3, 0.97), Tile(8, 1, 0.7))


class Order(enum.Enum):
    """What is known of `a`, which spares a shallow tile most of its reading of tables."""

    ANY = "nothing"
    ROWS = "each row's elements are adjacent, and rows are evenly spaced, as are those of c"
    COLUMNS = "each column's elements are adjacent within a tile, and the rows of c are evenly spaced"


@functools.cache
def address_of(tile: Tile, dtype: np.dtype, order: Order = Order.ANY, is_ragged: bool = False) -> int:
    """With `is_ragged`, `b` is a contiguous matrix that ends within the last vector of its one panel."""
    description = f"{tile} {dtype} {order.name} {is_ragged}"
    return loader.load(description, lambda: _TileEmitter(tile, dtype, order, is_ragged).emit())


class _TileEmitter:
    def __init__(self, tile: Tile, dtype: np.dtype, order: Order, is_ragged: bool) -> None:
        self.tile, self.dtype, self.order = tile, dtype, order
        self.prefetches = order is Order.ANY or tile.vectors > 1
        """A tile of one vector has no loads to spare, and the processor foresees rows that come in order."""
        arguments = [POINTER, POINTER, POINTER, I64, POINTER, I64, POINTER, POINTER, I64, I64, POINTER, I64]
        self.emitter = Emitter.function(arguments, target.VECTOR_BYTES // dtype.itemsize)
        self.builder = self.emitter.builder
        self.width = tile.vectors * self.emitter.count
        self.a, self.a_rows, self.a_steps, self.depth, self.b, self.panel_depth = self.builder.function.args[:6]
        self.c, self.c_rows, self.rows, self.columns, self.bias, self.accumulate = self.builder.function.args[6:]
        self.b_pitch = self.builder.mul(self.columns if is_ragged else I64(self.width), I64(dtype.itemsize))
        rest = self.builder.sub(self.columns, I64(self.width - self.emitter.count))
        self.b_parts = [*[None] * (tile.vectors - 1), self.emitter.first(rest) if is_ragged else None]

    def emit(self) -> llvm.ModuleRef:
        tall = self.builder.sub(self.rows, self._short_rows())
        self._sweep(I64(0), tall, self.tile.rows, self.order)
        self._sweep(tall, self.rows, _SHORT_ROWS, Order.ANY)
        return self.emitter.finish()

    def _short_rows(self) -> ir.Value:
        """How many rows whole tall tiles leave to short ones: with a height of 6, 16 rows end in 4, and 14 in 8."""
        builder, height = self.builder, self.tile.rows
        rest, short = builder.urem(self.rows, I64(height)), I64(0)
        for count in range(1, height):
            best = min(count, count + height, key=lambda rows: -rows % _SHORT_ROWS)
            short = builder.select(builder.icmp_signed("==", rest, I64(count)), I64(best), short)
        return smaller(builder, short, self.rows)

    def _offset(self, table: ir.Value, top: ir.Value, row: int) -> ir.Value:
        """Rows past the end repeat the last one: they compute and store the very same values."""
        builder = self.builder
        return self.emitter.word(table, smaller(builder, builder.add(top, I64(row)), builder.sub(self.rows, I64(1))))

    def _starts(self, base: ir.Value, table: ir.Value, top: ir.Value, height: int, order: Order) -> list[ir.Value]:
        """The addresses of a tile's rows."""
        emitter = self.emitter
        if order is Order.ANY:
            return [emitter.at(base, self._offset(table, top, i)) for i in range(height)]
        first = emitter.word(table, top)
        is_adjacent = order is Order.COLUMNS and base is self.a
        pitch = self.dtype.itemsize if is_adjacent else self.builder.sub(emitter.word(table, 1), emitter.word(table, 0))
        return [emitter.at(emitter.at(base, first), i, pitch) for i in range(height)]

    def _sweep(self, first: ir.Value, stop: ir.Value, height: int, order: Order) -> None:
        """Compute some rows, `height` at a time."""
        emitter, builder, size = self.emitter, self.builder, self.dtype.itemsize
        with emitter.loop(first, stop, height) as top:
            sources = self._starts(self.a, self.a_rows, top, height, order)
            below = builder.sub(self._offset(self.a_rows, top, height), emitter.word(self.a_rows, top))
            with emitter.loop(I64(0), self.columns, self.width) as left:
                corner = emitter.at(self.c, left, size)
                for address in self._starts(corner, self.c_rows, top, height, order) if self.prefetches else ():
                    emitter.prefetch(address)
                # The next rows of a are fetched only beside the last panel, since they may share cache sets with these.
                is_last = builder.icmp_signed(">=", builder.add(left, I64(self.width)), self.columns)
                distance = builder.select(is_last, below, I64(2 * LINE_BYTES))
                panel = emitter.at(self.b, builder.mul(left, self.panel_depth), size)
                sums = self._multiply(sources, distance, panel, order)
                targets = self._starts(corner, self.c_rows, top, height, order)
                for j, column in enumerate(zip(*sums, strict=True)):
                    start = builder.add(left, I64(j * emitter.count))
                    places = [emitter.at(address, j, target.VECTOR_BYTES) for address in targets]
                    finish = functools.partial(self._finish, column, places, emitter.at(self.bias, start, size))
                    emitter.whole_or_part(builder.sub(self.columns, start), finish)

    def _multiply(
        self, sources: list[ir.Value], distance: ir.Value, panel: ir.Value, order: Order
    ) -> list[list[Variable]]:
        """One tile's sums. Meanwhile prefetch what lies `distance` past each row of `a`."""
        emitter, builder, dtype = self.emitter, self.builder, self.dtype
        sums = [[Variable(emitter.constant(0, dtype)) for _ in range(self.tile.vectors)] for _ in sources]
        origin = emitter.word(self.a_steps, 0)

        def offset_of(k: ir.Value) -> ir.Value:
            if order is Order.ROWS:
                return builder.add(origin, builder.mul(k, I64(dtype.itemsize)))
            return emitter.word(self.a_steps, k)

        def step(k: ir.Value) -> None:
            line, offset = emitter.at(panel, k, self.b_pitch), offset_of(k)
            right = [
                emitter.load(emitter.at(line, j, target.VECTOR_BYTES), dtype, part)
                for j, part in enumerate(self.b_parts)
            ]
            for source, row in zip(sources, sums, strict=True):
                left = emitter.load_one(emitter.at(source, offset), dtype)
                for total, factor in zip(row, right, strict=True):
                    total.set(fma(left, factor, total.get()))

        def steps(start: ir.Value, stop: ir.Value) -> None:
            with emitter.loop(start, stop, _UNROLL) as k:
                for i in range(_UNROLL):
                    step(builder.add(k, I64(i)))

        per_line, unrolled = LINE_BYTES // dtype.itemsize, builder.and_(self.depth, I64(-_UNROLL))
        if order is Order.COLUMNS or not self.prefetches:
            steps(I64(0), unrolled)
        else:
            with emitter.loop(I64(0), unrolled, per_line) as first:
                coming = builder.add(offset_of(first), distance)
                for source in sources:
                    emitter.prefetch(emitter.at(source, coming))
                steps(first, smaller(builder, builder.add(first, I64(per_line)), unrolled))
        with emitter.loop(unrolled, self.depth) as k:
            step(k)
        return sums

    def _finish(self, sums: Sequence[Variable], places: list[ir.Value], bias: ir.Value, part: Part | None) -> None:
        """Complete and store one vector of each row. Every load precedes the stores, since rows may repeat."""
        emitter, builder, dtype = self.emitter, self.builder, self.dtype
        with builder.if_then(builder.icmp_signed("!=", self.accumulate, I64(0))):
            for place, total in zip(places, sums, strict=True):
                total.set(total.get() + emitter.load(place, dtype, part))
        with builder.if_then(builder.icmp_signed("!=", builder.ptrtoint(self.bias, I64), I64(0))):
            offsets = emitter.load(bias, dtype, part)
            for total in sums:
                total.set(total.get() + offsets)
        emitter.store_all([(place, total.get()) for place, total in zip(places, sums, strict=True)], dtype, part)
