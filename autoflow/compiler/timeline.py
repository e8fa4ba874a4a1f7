"""What ran, and for how long: the records behind a Session's run metadata and the profiler."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Step:
    """One kernel launch."""

    name: str
    """The ops that it does, joined by " + "."""
    start: float
    """In seconds, on the clock of `time.perf_counter`."""
    seconds: float
    operations: tuple[str, ...] = ()
    """The names of the Graph operations that it covers."""


@dataclass
class Timeline:
    """Kernel launches, in the order in which they ran."""

    steps: list[Step] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which chrome://tracing and Perfetto open."""
        origin = min((step.start for step in self.steps), default=0.0)
        events = [
            {
                "name": step.name,
                "ph": "X",
                "ts": (step.start - origin) * 1e6,
                "dur": step.seconds * 1e6,
                "pid": 0,
                "tid": 0,
                "args": {"operations": step.operations},
            }
            for step in self.steps
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
