"""Deferred calls, and how a sequence of them finds its Plan."""

from __future__ import annotations

import itertools
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import Tiered
from autoflow.compiler.explaining import Flush, user_line
from autoflow.compiler.program import Program
from autoflow.core.op import Call
from autoflow.core.state import local
from autoflow.core.storage import Holder, Window

_MOST_CACHED_OPERANDS = 200_000
_MOST_VARIANTS = 8
_MOST_LOGGED = 64
(_UNHELD,) = map(sys.getrefcount, [object()])
"""What `map` sees as the reference count of an object that only its list refers to."""


def _getter(indices: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return operator.itemgetter(*indices) if len(indices) > 1 else lambda items: [items[i] for i in indices]


class _Sequence:
    """A recorded sequence of calls. Each set of results that anyone still holds at its end has a plan of its own."""

    def __init__(self, calls: Sequence[Call], wiring: Sequence[int], offsets: dict[int, int]) -> None:
        self.program = Program(calls, [(cell, offsets.get(i, 0)) for i, cell in enumerate(wiring)])
        self.results = list(self.program.makers)
        self.given = sorted(set(wiring) - set(self.results))
        self.pick_given, self.pick_results = _getter(self.given), _getter(self.results)
        self.variants: BoundedCache[tuple[bool, ...], tuple[Tiered, list[int]]] = BoundedCache(_MOST_VARIANTS)

    def variant(self, held: tuple[bool, ...]) -> tuple[Tiered, list[int]]:
        kept = list(itertools.compress(self.results, held))
        capacities = [self.program.makers[cell][1] for cell in kept]
        return self.variants.store(held, (Tiered(self.program, self.given + kept), capacities))


_sequences: BoundedCache[Hashable, _Sequence] = BoundedCache(_MOST_CACHED_OPERANDS)


def _open_windows(operands: list[Holder], written: set[Holder]) -> tuple[tuple[int, int], ...]:
    """Replace windows onto memory that the sequence changes by that memory, and return their offsets.

    Other windows stay, as inputs of their own: a batch sliced from a data set starts anywhere.
    """
    offsets = []
    for index, holder in enumerate(operands):
        if type(holder) is Window and (holder.root.address is None or holder.root in written):
            operands[index] = holder.root
            offsets.append((index, holder.offset))
    return tuple(offsets)


class Recording:
    """The calls that a thread has deferred. Only that thread adds to them, but any thread may run them."""

    __slots__ = ("_error", "_lock", "_log", "_running", "entries", "written")

    def __init__(self, log: list[Flush]) -> None:
        self.entries: list[tuple[Call, list[Holder]]] = []
        self.written: set[Holder] = set()
        self._log = log
        log.clear()
        self._lock = threading.RLock()
        self._running: list[Holder] | None = None
        """While the calls run: the results that have been given memory."""
        self._error: Exception | None = None

    def conflicts(self, read: Sequence[Holder], written: Sequence[Holder]) -> bool:
        roots, targets = {holder.root for holder in read}, {holder.root for holder in written}
        if not roots.isdisjoint(self.written) or any(root.address is None for root in roots):
            return True
        entries, running = self.entries.copy(), self._running
        if running is not None and (targets or not roots.isdisjoint(running)):
            return True
        return bool(targets) and any(holder.root in targets for _, holders in entries for holder in holders)

    def flush_for_another(self) -> None:
        """A fault belongs to the thread that deferred the call, which finds it at its own next flush."""
        with self._lock:
            try:
                self.flush()
            except Exception as error:
                self._error = error

    def flush(self, is_last: bool = False) -> None:
        """Run the calls. Only the results that a tensor or a node still holds get memory; the rest may fuse away."""
        with self._lock:
            if self._error is not None:
                error, self._error = self._error, None
                for call, holders in self.entries:
                    for storage in holders[len(call.inputs) :]:
                        storage.discard()
                self.entries.clear()
                raise error
            if self.entries:
                self._running = []
                try:
                    runner = self._run(*self._take(), self._running)
                    if len(self._log) < _MOST_LOGGED:
                        self._log.append((runner, None if is_last else user_line()))
                finally:
                    self._running = None
                if not self.entries and local.state.recording is self:
                    self.written.clear()

    def _take(self) -> tuple[_Sequence, list[Holder], list[Holder]]:
        """Remove the calls. Return their sequence, the holders that it is given, and those that it makes."""
        calls, holders = zip(*self.entries.copy())  # noqa: B905
        del self.entries[: len(calls)]
        operands = [*itertools.chain(*holders)]
        offsets = _open_windows(operands, self.written) if Window in map(type, operands) else ()
        wiring = tuple(map({}.setdefault, operands, itertools.count()))  # type: ignore[var-annotated]
        key = (calls, wiring, offsets)
        sequence = _sequences.get(key) or _sequences.store(key, _Sequence(calls, wiring, dict(offsets)), len(wiring))
        return sequence, [*sequence.pick_given(operands)], [*sequence.pick_results(operands)]

    def _run(self, sequence: _Sequence, given: list[Holder], results: list[Holder], kept: list[Holder]) -> Tiered:
        held = tuple(map(_UNHELD.__lt__, map(sys.getrefcount, results)))
        runner, capacities = sequence.variants.get(held) or sequence.variant(held)
        kept += itertools.compress(results, held)
        try:
            for storage, capacity in zip(kept, capacities):  # noqa: B905
                storage.allocate(capacity)
            (runner.plan or runner).run(given + kept, local.state)
        except BaseException as error:
            reached = getattr(error, "position", 0)
            for cell, storage in zip(runner.ports[len(given) :], kept, strict=True):
                if sequence.program.makers[cell][0] >= reached:
                    storage.discard()
            raise
        return runner
