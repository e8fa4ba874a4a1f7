"""Loops in a form that does not depend on how their tensors were shaped, and the test of whether two can be one.

A nest counts from 0 to `total`. An `Access` says which element of a buffer each count touches, so two
equal accesses meet the same element at the same moment, whatever reshapes lie between their loops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.kernels import loop_body

_MOST_BUFFERS = 24


class Access(NamedTuple):
    buffer: ir.Buffer
    offset: int
    dtype: DType
    axes: tuple[tuple[int, int], ...]
    """Sizes and strides, outermost first, with every pair of neighbours merged that can be."""

    def repeated(self, times: int) -> Access:
        """This access in a nest that dwells on each element `times` times."""
        return self._replace(axes=merged((*self.axes, (times, 0))))

    def misses(self, other: Access) -> bool:
        """Whether two accesses of one form certainly share no element, as with different columns of a matrix."""
        if (self.axes, self.dtype) != (other.axes, other.dtype) or any(stride < 0 for _, stride in self.axes):
            return False
        distance = abs(self.offset - other.offset)
        for count in range(len(self.axes) + 1):
            extent = 1 + sum((size - 1) * stride for size, stride in self.axes[count:])
            period = math.gcd(*(stride for _, stride in self.axes[:count]))
            if extent <= distance % period <= period - extent if period else extent <= distance:
                return True
        return False

    def strides(self, sizes: Sequence[int]) -> list[int]:
        """The strides along `sizes`, which must subdivide this access's axes."""
        strides, axes = [], list(self.axes)
        for size in reversed(sizes):
            length, stride = axes.pop() if size > 1 else (1, 0)
            strides.append(stride)
            if length > size:
                axes.append((length // size, stride * size))
        return strides[::-1]


def merged(axes: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    result: list[tuple[int, int]] = []
    for size, stride in axes:
        if size > 1 and result and result[-1][1] == size * stride:
            result[-1] = (result[-1][0] * size, stride)
        elif size > 1:
            result.append((size, stride))
    return tuple(result)


def totalled_as(loop: ir.Loop) -> DType:
    """float32 is totalled in float64. The order, which depends on what was fused, then almost never shows."""
    rounds = loop.reducer is not None and loop.reducer.rounds and loop.out.dtype is dtypes.float32
    return dtypes.float64 if rounds else loop.out.dtype


class Statement(NamedTuple):
    loop: ir.Loop
    out: Access
    inputs: list[Access]


def _axis_order(loop: ir.Loop) -> list[int]:
    """Follow the memory of the result or, in a reduction, of the largest input."""
    guide = max(loop.inputs, key=lambda view: sum(map(bool, view.strides))) if loop.reducer else loop.out
    axes = sorted(
        (a for a, size in enumerate(loop.shape) if size > 1), key=lambda a: -abs(guide.strides[a]) or -math.inf
    )
    if loop.reducer and loop.out.strides[axes[-1]]:
        # Totals are taken down columns, so the totalled axes must come right before the innermost run.
        run = len(axes) - 1
        while run and all(
            view.strides[axes[run - 1]] == view.strides[axes[run]] * loop.shape[axes[run]]
            for view in (loop.out, *loop.inputs)
        ):
            run -= 1
        axes[:run] = sorted(axes[:run], key=lambda axis: not loop.out.strides[axis])
    return axes


@dataclass(eq=False)
class Nest:
    statements: list[Statement]
    total: int
    cuts: set[int]
    """The counts at which some access starts a new axis. Each divides the next."""
    accesses: dict[ir.Buffer, set[Access]]
    writes: set[ir.Buffer]
    row: int | None = None
    """If set, statements use values of whole rows of this length, which must not be split."""

    @classmethod
    def of(cls, loop: ir.Loop) -> Nest:
        order = _axis_order(loop)
        out, *inputs = (
            Access(view.buffer, view.offset, view.dtype, merged((loop.shape[a], view.strides[a]) for a in order))
            for view in (loop.out, *loop.inputs)
        )
        return cls.around([Statement(loop, out, inputs)], math.prod(loop.shape))

    @classmethod
    def around(cls, statements: list[Statement], total: int, row: int | None = None) -> Nest:
        nest = cls(statements, total, {1, total, row or 1}, {}, {s.out.buffer for s in statements}, row)
        for access in (access for s in statements for access in (s.out, *s.inputs)):
            nest.accesses.setdefault(access.buffer, set()).add(access)
            nest.cuts.update(itertools.accumulate((size for size, _ in reversed(access.axes)), int.__mul__))
        return nest

    @property
    def sizes(self) -> list[int]:
        """The loop bounds, outermost first: at least rows and columns."""
        sizes = [outer // inner for outer, inner in itertools.pairwise(sorted(self.cuts, reverse=True))]
        return [1] * (2 - len(sizes)) + sizes

    @property
    def totals(self) -> list[Access]:
        return [s.out for s in self.statements if s.loop.reducer]

    @property
    def flushes_denormals(self) -> bool:
        return self.statements[0].loop.flushes_denormals

    def _once_per_row(self, total: int) -> Nest | None:
        """This nest's work, done once per row of a larger one."""
        row = total // self.total
        if total % self.total or self.total == 1 or self.row or self.totals:
            return None
        statements = [
            Statement(s.loop, s.out.repeated(row), [a.repeated(row) for a in s.inputs]) for s in self.statements
        ]
        return self.around(statements, total, row)

    def followed_by(self, other: Nest) -> Nest | None:
        """One nest that does this one's work and then the other's, if there is such a nest."""
        if self.flushes_denormals != other.flushes_denormals:
            return None
        first = self if self.total >= other.total else self._once_per_row(other.total)
        second = other if other.total >= self.total else other._once_per_row(self.total)
        if first is None or second is None:
            return None
        rows = {first.row, second.row} - {None}
        shared = first.accesses.keys() & second.accesses.keys()
        totals = first.totals
        for buffer in shared & (first.writes | second.writes):
            for access, later in itertools.product(first.accesses[buffer], second.accesses[buffer]):
                if access in second.totals if access == later else not access.misses(later):
                    return None
                if access == later and access in totals:
                    *outer, (length, stride) = access.axes
                    if stride or not all(step for _, step in outer):
                        return None
                    rows.add(length)
        accesses = first.accesses | second.accesses | {b: first.accesses[b] | second.accesses[b] for b in shared}
        statements, cuts = first.statements + second.statements, first.cuts | second.cuts
        nest = Nest(
            statements, first.total, cuts, accesses, first.writes | second.writes, max(filter(None, rows), default=None)
        )
        return nest if len(rows) <= 1 and nest._is_possible() else None

    def _is_possible(self) -> bool:
        if any(outer % inner for inner, outer in itertools.pairwise(sorted(self.cuts))):
            return False
        sizes = self.sizes
        if self.row and (self.row != sizes[-1] or self.row > loop_body.LONGEST_SWEPT_ROW):
            return False
        outside = sum(len(accesses) for buffer, accesses in self.accesses.items() if buffer not in self.writes)
        return (
            len(self.statements) <= loop_body.MOST_STATEMENTS
            and outside <= _MOST_BUFFERS
            and not any(all(total.strides(sizes)[-2:]) for total in self.totals)
        )
