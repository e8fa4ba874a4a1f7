"""Where the time goes."""

from __future__ import annotations

import collections
import contextlib
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from autoflow.compiler.plan import Timing
from autoflow.compiler.timeline import Step, Timeline
from autoflow.core.state import local, settle
from autoflow.training.tables import table


class Total(NamedTuple):
    name: str
    calls: int
    seconds: float


@dataclass(repr=False)
class Profile(Timeline):
    """The kernels that ran in a `profile()` block. `print` shows the table, and `save(path)` writes a Chrome trace."""

    seconds: float = 0.0
    """The whole block's time, Python and compilation included."""

    def totals(self, by: str = "kernel") -> list[Total]:
        """The time of each fused "kernel", or of each "op", longest first. Fused ops share their time evenly."""
        if by not in ("kernel", "op"):
            raise ValueError(f"Profile: by={by!r} must be 'kernel' or 'op'")
        times = collections.defaultdict(list)
        for step in self.steps:
            names = step.name.split(" + ") if by == "op" else [step.name]
            for name in names:
                times[name].append(step.seconds / len(names))
        return sorted((Total(name, len(each), sum(each)) for name, each in times.items()), key=lambda t: -t.seconds)

    def table(self, by: str = "kernel", limit: int = 20) -> str:
        """The `limit` longest of the `totals`, with the rest in one row."""
        totals = self.totals(by)
        whole = Total("all kernels", len(self.steps), sum(total.seconds for total in totals))
        if rest := totals[limit:]:
            totals[limit:] = [Total(f"{len(rest)} others", sum(t.calls for t in rest), sum(t.seconds for t in rest))]

        def cells(name: str, calls: int, seconds: float) -> list[str]:
            each, share = seconds / (calls or 1), seconds / (whole.seconds or 1)
            return [
                textwrap.shorten(name, 60, placeholder=" ..."),
                f"{calls:,}",
                f"{seconds * 1e3:,.3f}",
                f"{each * 1e6:,.1f}",
                f"{share:.1%}",
            ]

        text = table([by, "calls", "total ms", "each us", "share"], [cells(*t) for t in totals], cells(*whole), "<>>>>")
        return f"{text}\nPython, compilation and other work took {(self.seconds - whole.seconds) * 1e3:,.3f} ms more."

    def __repr__(self) -> str:
        return self.table()


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that this thread runs in the block, eagerly, under `jit` or in a Session.

    The Profile is filled when the block ends. Warm up first, or compilation is part of what you see.
    """
    settle()
    state, result, start = local.state, Profile(), time.perf_counter()
    timings: list[Timing] = []
    outer, state.profile = state.profile, timings
    try:
        yield result
        settle()
    finally:
        state.profile, result.seconds = outer, time.perf_counter() - start
        result.steps += [Step(timing.name, timing.start, timing.seconds) for timing in timings]
        if outer is not None:
            outer += timings
