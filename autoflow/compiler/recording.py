"""Deferred calls, and how a sequence of them finds its Plan."""

from __future__ import annotations

import _thread
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from autoflow.compiler.caching import PLAN_WEIGHT, BoundedCache
from autoflow.compiler.execution import Tiered
from autoflow.compiler.explaining import Flush, user_line
from autoflow.compiler.program import Program
from autoflow.core.op import Call
from autoflow.core.state import local
from autoflow.core.storage import Holder, Storage, Window
from autoflow.hot import hot

_MOST_CACHED_OPERANDS = 200_000
_MOST_VARIANTS = 8
_MOST_LOGGED = 64
_UNHELD = itertools.repeat(*map(sys.getrefcount, [object()]))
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
        self.written = [index for index, cell in enumerate(self.given) if cell in self.program.written]
        self.variants: BoundedCache[tuple[bool, ...], tuple[Tiered, list[int]]] = BoundedCache(_MOST_VARIANTS)

    def variant(self, held: tuple[bool, ...]) -> tuple[Tiered, list[int]]:
        kept = list(itertools.compress(self.results, held))
        capacities = [self.program.makers[cell][1] for cell in kept]
        return self.variants.store(held, (Tiered(self.program, self.given + kept), capacities))


_sequences: BoundedCache[Hashable, _Sequence] = BoundedCache(_MOST_CACHED_OPERANDS)


Entries = Sequence[tuple[Call, list[Holder]]]


def _written(entries: Entries) -> set[Holder]:
    return {holders[index].root for call, holders in entries for index in call.writes}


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


@hot
def _wiring(operands: Sequence[Holder], /) -> tuple[tuple[Any, ...], Iterable[Holder]]:
    """For each holder, where it first occurs; and the distinct holders."""
    first_uses: dict[Holder, int] = {}
    return tuple(map(first_uses.setdefault, operands, itertools.count())), first_uses


@hot
def _sequence_of(entries: Entries, /) -> tuple[_Sequence, list[Holder]]:
    """The sequence that some calls make, and all their holders in a row."""
    calls: list[Call] = []
    operands: list[Holder] = []
    offsets: tuple[tuple[int, int], ...] = ()
    for call, holders in entries:
        calls.append(call)
        operands += holders
    wiring, distinct = _wiring(operands)
    if Window in map(type, distinct) and (offsets := _open_windows(operands, _written(entries))):
        wiring, _ = _wiring(operands)
    key = (wiring, offsets, tuple(calls))
    sequence = _sequences.get(key)
    if sequence is None:
        sequence = _sequences.store(key, _Sequence(calls, wiring, dict(offsets)), len(wiring) + PLAN_WEIGHT)
    return sequence, operands


class Recording:
    """The calls that a thread has deferred. Only that thread adds to them, but any thread may run them."""

    __slots__ = ("_error", "_lock", "_log", "_running", "entries")

    @hot
    def __init__(self, log: list[Flush], /) -> None:
        self.entries: list[tuple[Call, list[Holder]]] = []
        self._log = log
        self._lock = _thread.RLock()
        self._running: tuple[_Sequence, list[Holder], list[Holder]] | None = None
        """While calls run: their sequence, the holders that it was given, and the results that are kept."""
        self._error: Exception | None = None
        log.clear()

    def conflicts(self, read: Sequence[Holder], written: Sequence[Holder]) -> bool:
        """Whether another thread must wait for these calls before it reads some holders and writes others."""
        roots, targets = {holder.root for holder in read}, {holder.root for holder in written}
        if any(root.address is None for root in roots):
            return True
        entries, running = self.entries.copy(), self._running
        changed, used = _written(entries), [holders for _, holders in entries]
        if running is not None:
            sequence, given, kept = running
            changed.update(kept, (given[index] for index in sequence.written))
            used.append(given)
        return not changed.isdisjoint(roots) or (
            bool(targets) and any(h.root in targets for h in itertools.chain(*used))
        )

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
                try:
                    runner = self._run(*self._take())
                finally:
                    self._running = None
                if len(self._log) < _MOST_LOGGED:
                    self._log.append((runner, None if is_last else user_line()))

    @hot
    def _take(self, /) -> tuple[_Sequence, list[Holder], list[Holder], list[Holder]]:
        """Remove the calls. Return what `_running` now holds, and all the results."""
        entries = self.entries.copy()
        sequence, operands = _sequence_of(entries)
        kept: list[Holder] = []
        self._running = running = (sequence, list(sequence.pick_given(operands)), kept)
        self.entries[: len(entries)] = ()
        return running + (list(sequence.pick_results(operands)),)

    @staticmethod
    def _run(sequence: _Sequence, given: list[Holder], kept: list[Holder], results: list[Holder]) -> Tiered:
        held = tuple(map(operator.gt, map(sys.getrefcount, results), _UNHELD))
        runner, capacities = sequence.variants.get(held) or sequence.variant(held)
        kept += itertools.compress(results, held)
        try:
            (runner.plan or runner).run([*given, *map(Storage.allocate, kept, capacities)], local.state)
        except BaseException as error:
            reached = getattr(error, "position", 0)
            for cell, storage in zip(runner.ports[len(given) :], kept, strict=True):
                if sequence.program.makers[cell][0] >= reached:
                    storage.discard()
            raise
        return runner
