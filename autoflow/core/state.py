"""What each thread is doing right now."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from autoflow.hot import hot


class Recorder(Protocol):
    entries: list[tuple[Any, list[Any]]]
    """Each deferred call, with its holders."""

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


deferring: list[Any] = []
"""The recording of every thread that is inside a `jit` call."""


def _forget_other_threads() -> None:
    deferring[:] = [recording for recording in deferring if recording is local.state.recording]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def wait_for_others(own: Recorder | None, read: Sequence[Any], written: Sequence[Any] = ()) -> None:
    """Run what other threads have deferred, if it changes what is about to be read or uses what is to be written."""
    for recording in deferring.copy():
        if recording is not own and recording.conflicts(read, written):
            recording.flush_for_another()


@hot
def settle(holder: Any = None, /) -> None:
    """Run what this thread has deferred, and what others have deferred on a holder, so that it can be read."""
    recording = local.state.recording
    if recording is not None:
        recording.flush()
    if deferring and holder is not None:
        wait_for_others(recording, [holder], [holder])
