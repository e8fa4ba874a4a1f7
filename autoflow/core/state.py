"""What each thread is doing right now."""

from __future__ import annotations

import threading
from typing import Any, Protocol


class Recorder(Protocol):
    calls: list[Any]
    operands: list[Any]

    def flush(self) -> None: ...


class State:
    __slots__ = ("grad_enabled", "interceptor", "profile", "recording", "scratch", "scratch_memory")

    def __init__(self) -> None:
        self.grad_enabled = True
        self.recording: Recorder | None = None
        """Collects ops in place of running them."""
        self.interceptor: Any = None
        """Is offered every op first, by `intercept(op, operands, params)`; a result of None declines."""
        self.profile: list[Any] | None = None
        """If set, plans run one launch at a time and add a `Timing` for each."""
        self.scratch = 0
        self.scratch_memory: object = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = State()


local = _Local()


def settle() -> None:
    """Run what this thread has deferred, so that values can be read."""
    recording = local.state.recording
    if recording is not None and recording.calls:
        recording.flush()
