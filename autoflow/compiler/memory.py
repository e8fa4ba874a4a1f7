"""Place a plan's temporaries in one workspace, reusing the memory of those that are finished."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Sequence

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


def _homes(launches: Sequence[ir.Launch]) -> dict[ir.Buffer, tuple[ir.Buffer, int]]:
    """For each temporary that is made inside another buffer: the outermost such buffer, and where in it."""
    homes: dict[ir.Buffer, tuple[ir.Buffer, int]] = {}
    for launch in reversed(launches):
        if view := launch.destination:
            home, start = homes.get(view.buffer, (view.buffer, 0))
            homes[launch.reads[0]] = home, start + view.offset * view.dtype.itemsize
    return homes


def place(chains: Sequence[Chain], slot: int) -> int:
    """Give every temporary its offset in the workspace at `slot`, and return the workspace's size."""
    launches = [launch for chain in chains for launch in chain.launches]
    homes, workspace = _homes(launches), _Workspace()
    hosts = {home for home, _ in homes.values()}
    used = {}
    for launch in launches:
        buffers = (homes[buffer][0] if buffer in homes else buffer for buffer in (*launch.writes, *launch.reads))
        used[launch] = dict.fromkeys(buffer for buffer in buffers if buffer.slot is None)
    last_use = {buffer: launch for launch, buffers in used.items() for buffer in buffers}

    def kind(buffer: ir.Buffer, chain: Chain) -> Hashable:
        """One band may be launches ahead of another, so only buffers that they divide alike can take turns."""
        if buffer in hosts or (chain.bands and buffer not in chain.spans):
            return buffer
        return buffer.nbytes, chain.spans.get(buffer), buffer.band_bytes

    for chain in chains:
        spare: dict[Hashable, list[ir.Buffer]] = collections.defaultdict(list)
        members = set(chain.launches)
        for buffer, (start, end) in chain.spans.items():
            is_own = buffer.slot is None and last_use.get(buffer) in members and buffer not in hosts
            if is_own and (nbytes := int((end - start) * chain.share)) < 1 << 31:  # it must fit half a word
                buffer.band_bytes = nbytes
        for launch in chain.launches:
            finished = {buffer: kind(buffer, chain) for buffer in used[launch] if last_use[buffer] is launch}
            for buffer in (buffer for buffer in used[launch] if buffer.slot is None):
                wanted = kind(buffer, chain)
                if twin := next((twin for twin in launch.twins.get(buffer, ()) if finished.get(twin) == wanted), None):
                    del finished[twin]  # overwriting what has just been read saves fetching other lines
                elif spare[wanted]:
                    twin = spare[wanted].pop()
                buffer.slot, buffer.base = slot, twin.base if twin else workspace.take(_padded(buffer))
            for buffer, its_kind in finished.items():
                spare[its_kind].append(buffer)
        for buffer in itertools.chain(*spare.values()):
            workspace.release(buffer.base, buffer.base + _padded(buffer))
    for buffer, (home, start) in homes.items():
        buffer.slot, buffer.base = home.slot, home.base + start
    return workspace.size
