"""Place a plan's temporaries in one workspace, reusing the memory of those that are finished."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence

from autoflow.compiler.chains import Chain
from autoflow.core import ir

_ALIGNMENT = 64
_MOST_GAPS = 64
"""Older gaps are forgotten, which keeps planning linear. They are also the least likely to be in cache."""


class _Workspace:
    def __init__(self) -> None:
        self.size = 0
        self.gaps: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_GAPS)

    def take(self, nbytes: int) -> int:
        fitting = [gap for gap in reversed(self.gaps) if gap[1] - gap[0] >= nbytes]
        last = [gap for gap in self.gaps if gap[1] == self.size]
        start, end = gap = min(fitting or last, key=lambda gap: gap[1] - gap[0], default=(self.size, self.size))
        if start < end:
            self.gaps.remove(gap)
        if start + nbytes < end:
            self.gaps.append((start + nbytes, end))
        self.size = max(self.size, start + nbytes)
        return start

    def release(self, start: int, end: int) -> None:
        for gap in [gap for gap in self.gaps if gap[1] == start or gap[0] == end]:
            self.gaps.remove(gap)
            start, end = min(start, gap[0]), max(end, gap[1])
        self.gaps.append((start, end))


def _padded(buffer: ir.Buffer) -> int:
    # The extra lines keep buffers whose sizes are powers of two from sharing cache sets.
    return buffer.nbytes + -buffer.nbytes % _ALIGNMENT + _ALIGNMENT * (5 if buffer.nbytes >= 4096 else 1)


def place(chains: Sequence[Chain], slot: int) -> int:
    """Give every temporary its offset in the workspace at `slot`, and return the workspace's size."""
    last_use = {
        buffer: launch
        for chain in chains
        for launch in chain.launches
        for buffer in (*launch.writes, *launch.reads)
        if buffer.slot is None
    }
    workspace = _Workspace()
    for chain in chains:
        # One band may be launches ahead of another, so a chain reuses only memory that they divide in the same way.
        spare: dict[tuple[int, object], list[ir.Buffer]] = collections.defaultdict(list)

        def kind(buffer: ir.Buffer, chain: Chain = chain) -> tuple[int, object]:
            return buffer.nbytes, chain.spans.get(buffer, buffer) if chain.bands else None

        for launch in chain.launches:
            buffers = dict.fromkeys((*launch.writes, *launch.reads))
            finished = {buffer: True for buffer in buffers if last_use.get(buffer) is launch}
            for buffer in (buffer for buffer in buffers if buffer.slot is None):
                twins = (twin for twin in launch.twins.get(buffer, ()) if twin in finished)
                if twin := next((twin for twin in twins if kind(twin) == kind(buffer)), None):
                    del finished[twin]  # overwriting what has just been read saves fetching other lines
                elif spare[kind(buffer)]:
                    twin = spare[kind(buffer)].pop()
                buffer.slot, buffer.base = slot, twin.base if twin else workspace.take(_padded(buffer))
            for buffer in finished:
                spare[kind(buffer)].append(buffer)
        for buffer in itertools.chain(*spare.values()):
            workspace.release(buffer.base, buffer.base + _padded(buffer))
    return workspace.size
