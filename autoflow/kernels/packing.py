"""Copy a block of a strided matrix into the panels that the register tile reads.

    pack(out, source, down, depth, across, count, spacing)

copies the element `down[k] + across[j]` bytes past `source`, for `k < depth` and `j < count`. A panel holds `width`
values of j for each k in turn, and panels start `spacing` elements apart. Values of j past `count` get arbitrary
numbers. A width that is no multiple of a vector spills up to one vector past its panel. The table `down` must be
readable for a vector's worth of entries past its end.
"""

import functools
import math

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import loader, target
from autoflow.kernels.emitting import Emitter, Part
from autoflow.kernels.lanes import I32, I64, INT64, POINTER, Lanes, where
from autoflow.kernels.pages import LINE_BYTES
from autoflow.kernels.tile import smaller

_LINES_AHEAD = 12


@functools.cache
def address_of(width: int, is_adjacent: bool, dtype: np.dtype, only_finite: bool = False) -> int:
    """The code for panels of `width`. It is quicker if the source `is_adjacent` along j.

    With `only_finite`, it writes zeros for infinities and NaNs.
    """
    description = f"pack {width} {is_adjacent} {dtype} {only_finite}"
    return loader.load(description, lambda: _PackEmitter(width, dtype, only_finite).emit(is_adjacent))


def _transposed(square: list[Lanes]) -> list[Lanes]:
    count = distance = len(square)
    while distance := distance // 2:  # swap the off-diagonal blocks of each size
        upper = [count + j - distance if j & distance else j for j in range(count)]
        lower = [count + j if j & distance else j + distance for j in range(count)]
        for i in (i for i in range(count) if not i & distance):
            top, bottom = square[i], square[i + distance]
            square[i], square[i + distance] = top.shuffle(upper, bottom), top.shuffle(lower, bottom)
    return square


class _PackEmitter:
    def __init__(self, width: int, dtype: np.dtype, only_finite: bool) -> None:
        self.width, self.dtype, self.only_finite = width, dtype, only_finite
        self.lanes = target.VECTOR_BYTES // dtype.itemsize
        self.emitter = Emitter.function([POINTER, POINTER, POINTER, I64, POINTER, I64, I64], self.lanes)
        self.builder = self.emitter.builder
        self.out, self.source, self.down, self.depth, self.across, self.count, self.spacing = self.builder.function.args

    def emit(self, is_adjacent: bool) -> llvm.ModuleRef:
        if is_adjacent:
            with self.emitter.loop(I64(0), self.depth) as k:
                self._copy_line(k)
        else:
            with self.emitter.loop(I64(0), self.count, self.lanes) as j:
                self._copy_columns(j)
        return self.emitter.finish()

    def _entry(self, table: ir.Value, length: ir.Value, index: ir.Value, ahead: int) -> ir.Value:
        """`table[index + ahead]`, or its last entry."""
        builder = self.builder
        wanted, last = builder.add(index, I64(ahead)), builder.sub(length, I64(1))
        return self.emitter.word(table, smaller(builder, wanted, last))

    def _place(self, panel: ir.Value, k: ir.Value, j: ir.Value) -> ir.Value:
        builder = self.builder
        within = builder.add(builder.mul(k, I64(self.width)), j)
        return self.emitter.at(self.out, builder.add(builder.mul(panel, self.spacing), within), self.dtype.itemsize)

    def _copy_line(self, k: ir.Value) -> None:
        emitter, builder, size = self.emitter, self.builder, self.dtype.itemsize
        start = emitter.at(self.source, emitter.word(self.across, 0))
        line, coming = (emitter.at(start, self._entry(self.down, self.depth, k, i)) for i in (0, _LINES_AHEAD))
        with emitter.loop(I64(0), builder.udiv(builder.add(self.count, I64(self.width - 1)), I64(self.width))) as panel:
            for j in range(0, self.width, self.lanes):
                column = builder.add(builder.mul(panel, I64(self.width)), I64(j))
                if j * size % LINE_BYTES == 0:
                    emitter.prefetch(emitter.at(coming, column, size))
                copy = functools.partial(self._copy, self._place(panel, k, I64(j)), emitter.at(line, column, size))
                emitter.whole_or_part(builder.sub(self.count, column), copy)

    def _copy(self, place: ir.Value, source: ir.Value, part: Part | None) -> None:
        self._store(place, self.emitter.load(source, self.dtype, part))

    def _store(self, place: ir.Value, line: Lanes) -> None:
        self.emitter.store(place, where(abs(line) < math.inf, line, 0) if self.only_finite else line, self.dtype)

    def _copy_columns(self, j: ir.Value) -> None:
        """One vector of columns: a square at a time where they run on in memory, and else element by element."""
        emitter, builder, dtype, lanes = self.emitter, self.builder, self.dtype, self.lanes
        *offsets, coming = (self._entry(self.across, self.count, j, i) for i in (*range(lanes), 2 * lanes))
        columns, distance = [emitter.at(self.source, offset) for offset in offsets], builder.sub(coming, offsets[0])
        panel, within = builder.udiv(j, I64(self.width)), builder.urem(j, I64(self.width))
        with emitter.loop(I64(0), self.depth, lanes) as top:
            bottom, first = builder.add(top, I64(lanes)), emitter.word(self.down, top)
            expected = emitter.splat(first, INT64) + emitter.positions() * dtype.itemsize
            strays = (emitter.load(emitter.at(self.down, top, 8), INT64) != expected).any()
            with builder.if_else(builder.or_(strays, builder.icmp_signed(">", bottom, self.depth))) as (loose, square):
                with square:
                    starts = [emitter.at(column, first) for column in columns]
                    for start in starts:
                        emitter.prefetch(emitter.at(start, distance))
                    for i, line in enumerate(_transposed([emitter.load(start, dtype) for start in starts])):
                        self._store(self._place(panel, builder.add(top, I64(i)), within), line)
                with loose, emitter.loop(top, smaller(builder, bottom, self.depth)) as k:
                    line, offset = emitter.constant(0, dtype), emitter.word(self.down, k)
                    for i, column in enumerate(columns):
                        element = emitter.load_one(emitter.at(column, offset), dtype).lane(0)
                        line = line.derive(builder.insert_element(line.value, element, I32(i)))
                    self._store(self._place(panel, k, within), line)
