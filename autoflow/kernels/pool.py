"""The one thread pool, and the builtin function through which Python launches plans on it."""

import ctypes
import functools
import math
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from autoflow.kernels import interpreter, loader, pages
from autoflow.kernels import layout as at

_EXECUTOR_CALLS = (
    "PyErr_NoMemory", "PyErr_Occurred", "PyEval_RestoreThread", "PyEval_SaveThread", "PyFloat_AsDouble",
    "PyList_GetItem", "PyList_Size", "PyLong_AsSsize_t", "PyLong_FromLongLong", "PyMem_Free", "PyMem_Malloc",
    "PyObject_GetAttr", "PyThread_acquire_lock", "PyThread_release_lock", "Py_DecRef", "PyErr_Clear",
    "PyErr_ExceptionMatches",
)  # fmt: skip


def _forever(nbytes: int) -> int:
    """Memory that is never freed, since pool threads outlive the interpreter's objects."""
    memory, address = pages.reserve(nbytes)
    interpreter.immortal(memory)
    return address


def _quota(folder: Path) -> float:
    """How many processors' worth of time one control group allows, in either version's files."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            allowed, period = (int(word) for name in names for word in (folder / name).read_text().split())
        except (OSError, ValueError):  # absent, empty, or "max"
            continue
        if allowed > 0:
            return allowed / period
    return math.inf


def container_quota(root: Path = Path("/")) -> float:
    """The tightest processor quota among this process's control groups and their ancestors."""
    listing, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    quota = math.inf
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            quota = min(quota, *(_quota(mount / controllers / part) for part in (group, *group.parents)))
    return quota


def _checked(count: object, source: str) -> int:
    if not str(count).isdecimal() or not 1 <= int(str(count)) <= at.MOST_THREADS:
        raise ValueError(f"{source}: expected a whole number from 1 to {at.MOST_THREADS}, got {count!r}")
    return int(str(count))


def _default_threads() -> int:
    if chosen := os.environ.get("AUTOFLOW_NUM_THREADS"):
        return _checked(chosen.strip(), "AUTOFLOW_NUM_THREADS")
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, container_quota(), at.MOST_THREADS))


class _Pool:
    def __init__(self) -> None:
        length = at.MEMBERS + at.MOST_THREADS * at.LINE
        self.address = _forever(8 * length)
        self.words = np.ctypeslib.as_array((ctypes.c_int64 * length).from_address(self.address))
        self.words[:] = 0
        self.words[[at.FLOAT_TYPE, at.TYPE_ERROR, at.ADDRESS_NAME]] = (
            id(float),
            id(TypeError),
            id(sys.intern("address")),
        )
        self.threads = _default_threads()
        self.forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.restart)

    def forget_workers(self) -> None:
        self.started, self.lock = 1, threading.Lock()
        self.words[at.BUSY :] = 0
        self.words[at.THREADS] = 1

    def restart(self) -> None:
        """A forked child has the pool's memory but none of its threads."""
        had_workers = self.started > 1
        self.forget_workers()
        if had_workers:
            self.start()

    def start(self) -> None:
        with self.lock:
            while self.started < self.threads:
                self._start_worker(self.started)
                self.started += 1
            self.words[at.THREADS] = self.threads

    def _start_worker(self, rank: int) -> None:
        pointer, first = ctypes.c_void_p, at.MEMBERS + rank * at.LINE
        lock = interpreter.function("PyThread_allocate_lock", pointer)()
        interpreter.function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        member = self.words[first:]
        member[[at.LOCK, at.SCRATCH, at.POOL, at.RANK]] = lock, _forever(at.SCRATCH_BYTES), self.address, rank
        loader.link_python(*_EXECUTOR_CALLS)
        # If the system refuses the thread, the other members take its chunks.
        interpreter.function("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(
            loader.native("executor.work"), self.address + 8 * first
        )


_pool = functools.cache(_Pool)


def set_num_threads(count: int) -> None:
    """Set how many threads kernels use. Results do not depend on it."""
    pool = _pool()
    pool.threads = _checked(count, "set_num_threads")
    if pool.started > 1 or _wanted.is_set():
        pool.start()


def get_num_threads() -> int:
    """How many threads kernels use."""
    return _pool().threads


_wanted = threading.Event()


def start_workers() -> None:
    """Called once there is a plan large enough to share."""
    if not _wanted.is_set():
        _pool().start()
        _wanted.set()


@functools.cache
def launcher() -> Callable[[int, int, list[Any]], int]:
    """`native.executor.launch` as a builtin function, which costs a tenth of a call through ctypes."""
    loader.link_python(*_EXECUTOR_CALLS)
    code = loader.native("executor.launch")
    return cast(Callable[[int, int, list[Any]], int], interpreter.builtin("launch", code, first=_pool().address))
