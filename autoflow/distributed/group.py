"""The processes of one job, and what they do together."""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.tensor import Tensor
from autoflow.kernels.pool import get_num_threads, set_num_threads
from autoflow.utils.data import DistributedSampler

Value = TypeVar("Value")

_LAST_WORDS_SECONDS = 0.2
"""The launcher needs a moment to pass on what a rank printed before it is killed."""


class Group:
    """`size` processes, of which this is number `rank`. Every rank must make the same calls in the same order.

    A group of one needs no MPI, and its calls only return what they are given.
    """

    def __init__(self, mpi: Any = None) -> None:
        self._mpi, self._world = mpi, mpi and mpi.COMM_WORLD.Dup()
        self.rank: int = self._world.rank if mpi else 0
        self.size: int = self._world.size if mpi else 1
        self.seconds = 0.0
        """The time spent so far in `sum_`, waiting for slower ranks included."""

    def _meet(self, action: str) -> None:
        """Check that all ranks are about to do the same. If they were not, MPI would hang or mix unrelated data."""
        code = zlib.crc32(action.encode())
        extremes = np.array([code, -code])
        self._world.Allreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX)
        if extremes.sum():
            actions = "; ".join(f"rank {rank} {each}" for rank, each in enumerate(self._world.allgather(action)))
            raise RuntimeError(f"distributed: the ranks are out of step ({actions}): all must make the same calls")

    def barrier(self) -> None:
        """Wait until every rank is here."""
        if self.size > 1:
            self._meet("waits at a barrier")

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value, which may be anything that pickles."""
        if self.size == 1:
            return value
        self._meet("broadcasts")
        received = self._world.bcast(value)
        return received if self.rank else value

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in order of rank."""
        if self.size == 1:
            return [value]
        self._meet("gathers")
        return self._world.allgather(value)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous float32, float64 or int64 tensor by its sum over the ranks, and return it."""
        if tensor.dtype not in (dtypes.float32, dtypes.float64, dtypes.int64) or not tensor.is_contiguous():
            raise TypeError(f"sum_: expected a contiguous float32, float64 or int64 tensor, got a {tensor._spec}")
        if tensor.requires_grad or tensor._data.root.read_only:
            raise RuntimeError("sum_: cannot overwrite a read-only tensor or one with history: pass detach().clone()")
        if self.size > 1:
            values, start = arrays.peek(tensor), time.perf_counter()
            self._meet(f"sums a {tensor._spec}")
            self._world.Allreduce(self._mpi.IN_PLACE, values.reshape(-1), self._mpi.SUM)
            tensor._data.root.version += 1
            self.seconds += time.perf_counter() - start
        return tensor

    def _share_cores(self) -> None:
        host = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        host.Free()
        if not os.environ.get("AUTOFLOW_NUM_THREADS"):
            set_num_threads(max(1, get_num_threads() // sharers))

    def _end_together(self) -> None:
        """Make an uncaught exception, or an exit while others still work together, end the whole job."""
        report, process = sys.excepthook, os.getpid()

        def fail(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
            sys.stdout.flush()
            error.add_note(f"Rank {self.rank} of {self.size} ends the job.")
            report(kind, error, traceback)
            sys.stderr.flush()
            time.sleep(_LAST_WORDS_SECONDS)
            self._world.Abort(1)

        def leave() -> None:
            try:
                if os.getpid() == process and not self._mpi.Is_finalized():
                    self._meet("exits")
            except RuntimeError as error:
                fail(RuntimeError, error, None)

        sys.excepthook = fail
        atexit.register(leave)

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, size={self.size})"


_current = Group()


def init() -> Group:
    """Join the job that `mpiexec` started. Without `mpiexec` the group has one rank.

    Ranks on one host divide its threads among them, unless AUTOFLOW_NUM_THREADS is set. From here on, a rank
    that fails ends the job.
    """
    global _current
    if _current._mpi is None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                "distributed.init: this needs autoflow's `mpi` extra and an MPI library: pip install mpi4py mpich"
            ) from error
        _current = DistributedSampler._group = Group(MPI)
        if _current.size > 1:
            _current._end_together()
            _current._share_cores()
    return _current


def current_group() -> Group:
    """The group that `init` joined, or before that a group of this process alone."""
    return _current
