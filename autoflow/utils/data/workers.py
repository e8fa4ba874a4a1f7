"""Processes that fetch batches ahead of the training loop."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pickle
import random
import signal
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from autoflow.core.state import local
from autoflow.kernels.pool import set_num_threads
from autoflow.ops.random import manual_seed
from autoflow.utils.data.fetching import Fetcher


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker: its `id`, `num_workers`, `seed` and copy of the `dataset`. Elsewhere None."""
    return _info


def seed_everything(seed: int) -> None:
    """Restart autoflow's, Python's and NumPy's global random numbers, as three unrelated streams."""
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))


class _Epoch(NamedTuple):
    """The request that starts an epoch. Every other request is for a batch, and gets one reply."""

    id: int
    num_workers: int
    seed: int


class _Next:
    """The request for a stream's next batch, and the reply when there is none."""


class _Failure(NamedTuple):
    error: BaseException


def _failure(error: Exception, worker: int) -> bytes:
    origin = f"Raised in DataLoader worker {worker}:\n{traceback.format_exc()}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # many classes of exception cannot be rebuilt from their arguments
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(origin)
    return pickle.dumps(_Failure(error))


def _serve(connection: Any, fetcher: Fetcher, prepare: Callable[[int], None] | None) -> None:
    """A worker's life. A thread sends the replies, so that the next batch is made while the last waits to be read."""
    import multiprocessing.connection
    from concurrent.futures import ThreadPoolExecutor

    global _info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent takes Ctrl-C, and ends its workers
    local.state.recording = local.state.profile = None
    set_num_threads(1)
    parent, sender, stream = multiprocessing.parent_process(), ThreadPoolExecutor(1), None
    assert parent is not None
    while parent.sentinel not in multiprocessing.connection.wait([connection, parent.sentinel]):
        request = connection.recv()
        if isinstance(request, _Epoch):
            _info, stream = WorkerInfo(*request, fetcher.dataset), None
            seed_everything(request.seed)
            continue
        assert _info is not None
        try:
            if prepare is not None:
                prepare(_info.id)
                prepare = None
            if request is _Next:
                stream = stream or fetcher.stream()
            reply = pickle.dumps(next(stream, _Next) if stream else fetcher.fetch(request))
        except Exception as error:
            reply = _failure(error, _info.id)
        sender.submit(connection.send_bytes, reply)
    os._exit(0)  # an orphan's sender may wait for ever, and so would an orderly exit


def _stop(owner: int, processes: list[Any], connections: list[Any]) -> None:
    if os.getpid() != owner:  # a forked child has copies of its parent's objects
        return
    for process, connection in zip(processes, connections, strict=True):
        process.kill()
        process.join()
        connection.close()


class Workers:
    """A set of worker processes. They end on `close()`, or with this object, or with the process that made them."""

    def __init__(self, fetcher: Fetcher, count: int, prepare: Callable[[int], None] | None, context: Any) -> None:
        import multiprocessing

        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self.processes: list[Any] = []
        self.connections: list[Any] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), self.processes, self.connections)
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, fetcher, prepare), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self.connections.append(ours)

    def _send(self, worker: int, request: Any) -> None:
        with contextlib.suppress(ConnectionError):  # a dead worker is reported when its reply is due
            self.connections[worker].send(request)

    def _receive(self, worker: int, timeout: float) -> Any:
        try:
            if not self.connections[worker].poll(timeout or None):
                raise RuntimeError(f"DataLoader: worker {worker} gave no batch within the timeout of {timeout} s")
            reply = self.connections[worker].recv()
        except (EOFError, OSError):
            self.processes[worker].join()
            raise RuntimeError(
                f"DataLoader: worker {worker} died with exit code {self.processes[worker].exitcode}: "
                "num_workers=0 shows what it was doing"
            ) from None
        if isinstance(reply, _Failure):
            raise reply.error
        return reply

    def epoch(self, indices: Iterable[Any] | None, seed: int, ahead: int, timeout: float) -> Iterator[Any]:
        """The batches at `indices`, or else those of each worker's stream. Taking turns keeps the order fixed."""
        count = len(self.processes)
        requests = itertools.repeat(_Next) if indices is None else iter(indices)
        due: collections.deque[int] = collections.deque()

        def ask(worker: int) -> None:
            for request in itertools.islice(requests, 1):
                self._send(worker, request)
                due.append(worker)

        for worker in range(count):
            self._send(worker, _Epoch(worker, count, seed + worker))
        for turn in range(ahead * count):
            ask(turn % count)
        while due:
            worker = due.popleft()
            if (batch := self._receive(worker, timeout)) is not _Next:
                ask(worker)
                yield batch
