"""Cut a nest's space into blocks of rows and columns. The cuts never depend on the number of threads."""

from __future__ import annotations

import math

from autoflow.compiler.nests import Access, Nest
from autoflow.core.sizes import Shape

_BLOCK_ELEMENTS = 8192
_BLOCK_NANOSECONDS = 3000
_SMALL_BLOCK = 256
_ROWS_PER_TOTAL = 128
"""Column totals are taken over this many rows, and then over those totals: accurate, and alike on any threads."""
_ROUND_ROWS = 16
"""Blocks of column totals cannot be cut again for a chain, so their heights should suit other launches too."""
_NANOSECONDS_PER_OPERATION = 0.04
_STRIDED_COST = 16
_ROW_COST = 16
"""Starting a row takes about as long as this many elements."""


def _block(size: int, most: int, multiple: int) -> int:
    """The size of equal blocks of about `most` at most. An even number of them shares out best."""
    count = -(-size // most)
    return min(size, -(-size // ((count + count % 2 * (count > 1)) * multiple)) * multiple)


def _order(nest: Nest) -> list[int]:
    """The nest's axes, with the rows and the columns last. They change places only to spare a tiny block."""
    *outer, rows, columns = axes = list(range(len(sizes := nest.sizes)))
    if sizes[columns] <= 3:  # most lanes would be wasted
        return [*outer, columns, rows] if sizes[rows] >= 16 and not nest.row else axes
    if sizes[rows] * sizes[columns] < _SMALL_BLOCK:
        totals = [total.strides(sizes) for total in nest.totals]
        for axis in reversed(outer):
            if sizes[axis] >= 4 * sizes[rows] and not any(strides[axis] and strides[-1] for strides in totals):
                return [*(other for other in axes[:-1] if other != axis), axis, columns]
    return axes


class Grid:
    """A nest as a matrix for each position along its `outer` axes, and that matrix's blocks."""

    def __init__(self, nest: Nest) -> None:
        self.sizes, self.order = nest.sizes, _order(nest)
        *self.outer, self.rows, self.columns = [self.sizes[axis] for axis in self.order]
        steps = [self.strides(access)[-2:] for accesses in nest.accesses.values() for access in accesses]
        operations: float = sum(_STRIDED_COST if abs(across) > 1 else abs(across) for _, across in steps)
        operations += sum(statement.loop.cost for statement in nest.statements)
        elements = nest.total // self.columns * (self.columns + _ROW_COST)
        self.nanoseconds = elements * operations * _NANOSECONDS_PER_OPERATION
        transposes = any(0 < abs(down) < abs(across) and abs(across) > 8 for down, across in steps)
        self.block = self._choose_block(nest, transposes)
        """Its height and width."""

    def _choose_block(self, nest: Nest, transposes: bool) -> tuple[int, int]:
        totals_columns = any(self.strides(total)[-1] for total in nest.totals)
        elements = max(_SMALL_BLOCK, min(_BLOCK_ELEMENTS, int(nest.total * _BLOCK_NANOSECONDS / self.nanoseconds)))
        width = nest.row or _block(self.columns, 64 if transposes else 1024 if totals_columns else elements, 64)
        if not totals_columns:
            return _block(self.rows, max(1, elements // width), 1), width
        tallest = _ROWS_PER_TOTAL
        is_slow = self.nanoseconds * tallest / self.rows > 4 * _BLOCK_NANOSECONDS * math.prod(self.outer)
        return _block(self.rows, tallest // 4 if is_slow and self.rows < 8 * tallest else tallest, _ROUND_ROWS), width

    def strides(self, access: Access) -> list[int]:
        """Along the outer axes, down the rows and across the columns."""
        strides = access.strides(self.sizes)
        return [strides[axis] for axis in self.order]

    def shape(self, block: tuple[int, int]) -> Shape:
        """How many blocks of this size lie along each axis."""
        return (*self.outer, -(-self.rows // block[0]), -(-self.columns // block[1]))
