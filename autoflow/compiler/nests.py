"""Loops in a form that does not depend on how their tensors were shaped, and the test of whether two can be one.

A nest counts from 0 to `total`. An `Access` says which element of a buffer each count touches, so two
equal accesses meet the same element at the same moment, whatever reshapes lie between their loops.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape
from autoflow.kernels import loop_body

_MOST_BUFFERS = 24

Axes = tuple[tuple[int, int], ...]
"""Sizes and strides, outermost first, with every pair of neighbours merged that can be."""

_remembered = functools.lru_cache(4096)
"""Long programs repeat a few geometries, which need working out only once."""


class Access(NamedTuple):
    buffer: ir.Buffer
    offset: int
    dtype: DType
    axes: Axes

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

    def strides(self, sizes: Shape) -> Shape:
        """The strides along `sizes`, which must subdivide this access's axes."""
        return _subdivided(self.axes, sizes)


@_remembered
def _subdivided(axes: Axes, sizes: Shape) -> Shape:
    strides, left = [], list(axes)
    for size in reversed(sizes):
        length, stride = left.pop() if size > 1 else (1, 0)
        strides.append(stride)
        if length > size:
            left.append((length // size, stride * size))
    return tuple(strides[::-1])


@_remembered
def _cuts(axes: Axes) -> frozenset[int]:
    return frozenset(itertools.accumulate((size for size, _ in reversed(axes)), int.__mul__))


@_remembered
def _sizes(cuts: frozenset[int]) -> Shape:
    """The loop bounds, outermost first: at least rows and columns. There are none if the cuts do not nest."""
    ratios = [divmod(outer, inner) for outer, inner in itertools.pairwise(sorted(cuts, reverse=True))]
    return () if any(rest for _, rest in ratios) else (*[1] * (2 - len(ratios)), *(size for size, _ in ratios))


def merged(axes: Iterable[tuple[int, int]]) -> Axes:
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


@_remembered
def _ordered(shape: Shape, reduces: bool, *strides: Shape) -> list[Axes]:
    """Each operand's axes, in the memory order of the result or, in a reduction, of the largest input."""
    out, *inputs = strides
    guide = max(inputs, key=lambda steps: sum(map(bool, steps))) if reduces else out
    axes = sorted((a for a, size in enumerate(shape) if size > 1), key=lambda a: -abs(guide[a]) or -math.inf)
    if reduces and out[axes[-1]]:
        # Totals are taken down columns, so the totalled axes must come right before the innermost run.
        run = len(axes) - 1
        while run and all(steps[axes[run - 1]] == steps[axes[run]] * shape[axes[run]] for steps in strides):
            run -= 1
        axes[:run] = sorted(axes[:run], key=lambda axis: not out[axis])
    return [merged((shape[a], steps[a]) for a in axes) for steps in strides]


@dataclass(eq=False, slots=True)
class Nest:
    statements: list[Statement]
    total: int
    cuts: frozenset[int]
    """The counts at which some access starts a new axis. Each divides the next."""
    accesses: dict[ir.Buffer, set[Access]]
    writes: set[ir.Buffer]
    totals: list[Access]
    row: int | None
    """If set, statements use values of whole rows of this length, which must not be split."""

    @classmethod
    def of(cls, loop: ir.Loop) -> Nest:
        views = loop.out, *loop.inputs
        forms = _ordered(loop.shape, loop.reducer is not None, *[view.strides for view in views])
        out, *inputs = [Access(v.buffer, v.offset, v.dtype, axes) for v, axes in zip(views, forms, strict=True)]
        return cls.around([Statement(loop, out, inputs)], math.prod(loop.shape))

    @classmethod
    def around(cls, statements: list[Statement], total: int, row: int | None = None) -> Nest:
        nest = cls(statements, total, frozenset((1, total, row or 1)), {}, set(), [], row)
        for loop, out, inputs in statements:
            nest.writes.add(out.buffer)
            if loop.reducer:
                nest.totals.append(out)
            for access in (out, *inputs):
                nest.accesses.setdefault(access.buffer, set()).add(access)
                nest.cuts |= _cuts(access.axes)
        return nest

    @property
    def sizes(self) -> Shape:
        return _sizes(self.cuts)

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
        is_too_long = len(self.statements) + len(other.statements) > loop_body.MOST_STATEMENTS
        if is_too_long or self.flushes_denormals != other.flushes_denormals:
            return None
        first = self if self.total >= other.total else self._once_per_row(other.total)
        second = other if other.total >= self.total else other._once_per_row(self.total)
        if first is None or second is None:
            return None
        rows = {row for row in (first.row, second.row) if row}
        accesses, writes = first.accesses | second.accesses, first.writes | second.writes
        for buffer in first.accesses.keys() & second.accesses.keys():
            accesses[buffer] = first.accesses[buffer] | second.accesses[buffer]
            if buffer not in writes:
                continue
            for access, later in itertools.product(first.accesses[buffer], second.accesses[buffer]):
                if access in second.totals if access == later else not access.misses(later):
                    return None
                if access == later and access in first.totals:
                    *outer, (length, stride) = access.axes
                    if stride or not all(step for _, step in outer):
                        return None
                    rows.add(length)
        if len(rows) > 1:
            return None
        statements, totals = first.statements + second.statements, first.totals + second.totals
        nest = Nest(
            statements, first.total, first.cuts | second.cuts, accesses, writes, totals, max(rows, default=None)
        )
        return nest if nest._is_possible() else None

    def _is_possible(self) -> bool:
        sizes = self.sizes
        if not sizes or (self.row and (self.row != sizes[-1] or self.row > loop_body.LONGEST_SWEPT_ROW)):
            return False
        outside = sum(map(len, map(self.accesses.__getitem__, self.accesses.keys() - self.writes)))
        return outside <= _MOST_BUFFERS and not any(all(total.strides(sizes)[-2:]) for total in self.totals)
