"""Gather launches that treat rows separately into chains, which run band by band.

A thread takes one band of rows through every launch of a chain. The band stays in its cache, and no
thread waits for another until the chain ends. Where the bands are cut never shows in the results.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from autoflow.core import ir

SHARED_NANOSECONDS = 8000
"""Shorter work stays on the calling thread."""
_TRIFLING_NANOSECONDS = 1500
_BAND_BYTES = 16 << 10
"""How much of any one array a band should hold."""
_LARGEST_BAND_BYTES = 2 << 20
_SPARE_BYTES = 64 << 20
_MOST_IDLE = 0.2
_SAVED_NANOSECONDS = 5000
"""What a launch gains in a chain, in waiting and in fetching rows from other cores."""
_MOST_LAUNCHES = 256

Span = tuple[float, float]
"""A range of bytes, which the bands divide among themselves as they do the rows."""
_UNDIVIDED: Span = (0, math.inf)


class Chain(NamedTuple):
    launches: Sequence[ir.Launch]
    bands: int = 0
    """Zero for a launch by itself."""
    spans: Mapping[ir.Buffer, Span] = {}
    """For each buffer of which every band keeps to one part."""
    share: Fraction = Fraction(1)
    """A whole band's part of a span."""


def _span(view: ir.View) -> Span:
    (rows, *sizes), (pitch, *strides) = view.shape, view.strides
    width = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if pitch < width or min(strides, default=0) < 0:
        return _UNDIVIDED
    indent = view.offset % pitch  # different columns of one matrix get the same span
    start = view.offset - indent if indent + width <= pitch else view.offset
    return start * view.dtype.itemsize, (start + rows * pitch) * view.dtype.itemsize


def _spans(launch: ir.Launch, bands: ir.Bands) -> dict[ir.Buffer, set[Span]]:
    spans: dict[ir.Buffer, set[Span]] = {}
    for view in bands.views:
        spans.setdefault(view.buffer, set()).add(_span(view))
    return {buffer: spans.get(buffer) or {_UNDIVIDED} for buffer in (*launch.reads, *launch.writes)}


def _collide(these: set[Span], those: set[Span]) -> bool:
    """Whether one band can touch through these spans what another does through those."""
    return any(a[0] < b[1] and b[0] < a[1] and (a != b or a is _UNDIVIDED) for a in these for b in those)


class _Rows(NamedTuple):
    """What some launches ask of their bands. A launch with more rows has several to each of these."""

    total: int
    multiple: int
    least: int
    most: float
    nbytes: float
    """The size of the largest array that is divided."""

    def joined(self, other: _Rows) -> _Rows:
        count = math.gcd(self.total, other.total)
        scaled = [(rows, rows.total // count) for rows in (self, other)]
        multiple = math.lcm(*(rows.multiple // math.gcd(rows.multiple, scale) for rows, scale in scaled))
        least = max(-(-rows.least // scale) for rows, scale in scaled)
        most = min(rows.most / scale for rows, scale in scaled)
        return _Rows(count, multiple, least, most, max(self.nbytes, other.nbytes))

    def idle(self, height: int, threads: int) -> float:
        """How long threads go without a band, as a share of the work."""
        return -self.total % (height * threads) / self.total

    def height(self, threads: int) -> int | None:
        """The rows in a band, unless no bands keep all the threads busy."""
        wanted = min(max(self.nbytes / _BAND_BYTES, self.total / self.most), self.total / self.least)
        for turns in range(int(wanted / threads) + 1, 0, -1):
            height = -(-self.total // (turns * threads * self.multiple)) * self.multiple
            if self.least <= height <= self.most and self.idle(height, threads) <= _MOST_IDLE:
                return height
        return None

    def share(self, threads: int) -> float:
        """A band's part of the rows, or zero."""
        return (self.height(threads) or 0) / self.total


class _Growing:
    """The chain that is being gathered, and the small launches that are put off until it has run."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.members: dict[int, ir.Launch] = {}
        self.postponed: dict[int, ir.Launch] = {}
        self.rows: _Rows | None = None
        self.sizes: set[float] = set()
        self.touched: dict[ir.Buffer, set[Span]] = {}
        self.written: dict[ir.Buffer, set[Span]] = {}

    def admit(self, index: int, launch: ir.Launch) -> bool:
        bands = launch.bands
        if bands is None or len(self.members) == _MOST_LAUNCHES:
            return False
        spans = _spans(launch, bands)
        for buffer, these in spans.items():
            if _collide(these, (self.touched if buffer in launch.writes else self.written).get(buffer, set())):
                return False
        sizes = {end - start for these in spans.values() for start, end in these if end < math.inf}
        rows = _Rows(bands.rows, bands.multiple, bands.least, bands.most, max(sizes, default=0))
        rows = self.rows.joined(rows) if self.rows else rows
        # Within a chain, only arrays of one size take turns in memory.
        if sum(self.sizes | sizes) > max(_SPARE_BYTES, 3 * rows.nbytes) or not self._can_keep_to(rows):
            return False
        self.members[index], self.rows, self.sizes = launch, rows, self.sizes | sizes
        for buffer, these in spans.items():
            self.touched.setdefault(buffer, set()).update(these)
        for buffer in launch.writes:
            self.written.setdefault(buffer, set()).update(spans[buffer])
        return True

    def _can_keep_to(self, rows: _Rows) -> bool:
        """Whether there are such bands, and they do not grow out of the cache."""
        if rows == self.rows:
            return True
        share, before = rows.share(self.threads), self.rows.share(self.threads) if self.rows else 1
        return share > 0 and (share <= before or share * rows.nbytes <= _LARGEST_BAND_BYTES)

    def finished(self) -> list[Chain]:
        return self._chained(list(self.members.values())) + separate(self.postponed.values())

    def _chained(self, launches: list[ir.Launch]) -> list[Chain]:
        """One chain, unless the work is too short to share or its bands too uneven."""
        nanoseconds = sum(launch.nanoseconds for launch in launches)
        if len(launches) < 2 or nanoseconds < 2 * SHARED_NANOSECONDS:
            return separate(launches)
        assert self.rows is not None
        count, height = self.rows.total, self.rows.height(self.threads)
        assert height is not None
        if self.rows.idle(height, self.threads) * nanoseconds / self.threads > len(launches) * _SAVED_NANOSECONDS:
            return separate(launches)
        spans = {b: span for b, (span, *others) in self.touched.items() if not others and span is not _UNDIVIDED}
        return [
            Chain(
                [_cut(launch, count, height) for launch in launches],
                -(-count // height),
                spans,
                Fraction(height, count),
            )
        ]


def _cut(launch: ir.Launch, count: int, height: int) -> ir.Launch:
    assert launch.bands is not None
    items, per_band, arguments = launch.bands.cut(height * launch.bands.rows // count)
    return dataclasses.replace(launch, items=items, items_per_band=per_band, arguments=arguments)


def separate(launches: Iterable[ir.Launch]) -> list[Chain]:
    return [Chain([launch]) for launch in launches]


def gather(launches: Sequence[ir.Launch], threads: int) -> list[Chain]:
    """Work that would interrupt a chain goes before it if it can, or else, if it is small, after it."""
    if len(launches) == 1:
        return separate(launches)
    chains, growing = [], _Growing(threads)
    for index, (launch, before) in enumerate(zip(launches, ir.prerequisites(launches), strict=True)):
        is_free = growing.postponed.keys().isdisjoint(before)
        is_aside = launch.bands is None or launch.nanoseconds < _TRIFLING_NANOSECONDS
        if is_aside and is_free and growing.members.keys().isdisjoint(before):
            chains.append(Chain([launch]))
        elif is_free and growing.admit(index, launch):
            continue
        elif is_aside and launch.nanoseconds < SHARED_NANOSECONDS:
            growing.postponed[index] = launch
        else:
            chains += growing.finished()
            growing = _Growing(threads)
            if not growing.admit(index, launch):
                chains.append(Chain([launch]))
    return chains + growing.finished()
