"""What a `jit` call ran, in words."""

from __future__ import annotations

import collections
import linecache
import sys
from collections.abc import Sequence

from autoflow.compiler.execution import Tiered
from autoflow.compiler.plan import Plan

Line = tuple[str, int]
Flush = tuple[Tiered, Line | None]
"""What ran, and the line whose read made it run before the call's end."""


def user_line() -> Line:
    """The innermost line being run that is not autoflow's own."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("autoflow."):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def explanation(flushes: Sequence[Flush]) -> str:
    lines = []
    for number, (runner, read) in enumerate(flushes, 1):
        launches = (runner.plan or Plan.of_program(runner.program, runner.ports)).launches
        when = "at the call's end" if read is None else f"for {read[0]}:{read[1]}: {linecache.getline(*read).strip()}"
        lines.append(f"Plan {number}: {len(runner.program.instructions)} ops in {len(launches)} kernels, run {when}")
        counts = collections.Counter(launch.label for launch in launches)
        lines += [f"  {count:4} x {label}" for label, count in counts.items()]
    return "\n".join(lines) or "The latest call ran no ops, or there has been none."
