"""Lay several short rows end to end, so that a nest's loops are long and its vectors full."""

from __future__ import annotations

import math

from autoflow.compiler.nests import Access, Nest, Statement, merged, totalled_as
from autoflow.core import ir

_SHORT_ROW = 64
_LONG_ROW = 256
"""Beyond this, a part-filled last vector hardly matters."""
_LONGEST_ROW = 1024
_WHOLE_VECTORS = 16
_LEAST_ELEMENTS = 8192
"""A smaller nest would not repay the extra launches."""


def _folds(nest: Nest) -> int:
    """How many rows to join. Every access must run on from one row to the next, or be the same for all."""
    *_, rows, columns = sizes = nest.sizes
    if columns >= _SHORT_ROW or nest.total < _LEAST_ELEMENTS or nest.row:
        return 1
    steps = (access.strides(sizes)[-2:] for accesses in nest.accesses.values() for access in accesses)
    if any(down not in (0, columns * across) for down, across in steps):
        return 1
    if not all(total.strides(sizes)[-1] for total in nest.totals):
        return 1
    widths = [w for w in range(2 * columns, _LONGEST_ROW, columns) if w >= _SHORT_ROW and 2 * w <= rows * columns]
    exact = (width for width in widths if rows * columns % width == 0)
    return min(exact, key=lambda width: width < _LONG_ROW and width % _WHOLE_VECTORS > 0, default=columns) // columns


def folded(nest: Nest) -> list[Nest]:
    """Nests that do the same: copies of what all rows read, the work itself, and the last step of its totals."""
    folds = _folds(nest)
    if folds == 1:
        return [nest]
    *outer, rows, columns = sizes = nest.sizes
    before, after = ir.Builder(), ir.Builder()
    repeated: dict[Access, Access] = {}

    def repeat(access: Access, loop: ir.Loop, is_total: bool = False) -> Access:
        *strides, down, across = access.strides(sizes)
        if across and not down and access not in repeated:
            shape = [size if stride else 1 for size, stride in zip(outer, strides, strict=True)]
            single = ir.View(access.buffer, access.offset, (*shape, 1, columns), (*strides, 0, across), access.dtype)
            several = before.temporary((*shape, folds, columns), totalled_as(loop) if is_total else access.dtype)
            builder = after if is_total else before
            builder.label, builder.position = loop.label, loop.position
            if is_total:
                builder.map(None, single, several, casts=[several.dtype], reducer=loop.reducer)
            else:
                builder.copy(several, single)
            steps = several.expanded(several.shape).strides[:-2]
            axes = merged([*zip(outer, steps, strict=True), (rows // folds, 0), (folds * columns, 1)])
            repeated[access] = Access(several.buffer, 0, several.dtype, axes)
        return repeated.get(access, access)

    statements = [
        Statement(loop, repeat(out, loop, is_total=True), [repeat(access, loop) for access in inputs])
        for loop, out, inputs in nest.statements
    ]
    first, last = ([Nest.of(node) for node in each.nodes if isinstance(node, ir.Loop)] for each in (before, after))
    return [*first, Nest.around(statements, math.prod(sizes)), *last]
