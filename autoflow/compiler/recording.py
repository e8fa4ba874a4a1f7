"""Deferred calls, and how a sequence of them finds its Plan."""

from __future__ import annotations

import _thread
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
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
_UNHELD = next(map(sys.getrefcount, [object()]))
"""What `map` sees as the reference count of an object that only its list refers to."""


def _getter(indices: Sequence[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    return operator.itemgetter(*indices) if len(indices) > 1 else lambda items: tuple(items[i] for i in indices)


class _Sequence:
    """A recorded sequence of calls. Each set of results that anyone still holds at its end has a plan of its own.

    `wiring` has, for each of the calls' holders in a row, the position at which that holder first occurs.
    """

    __slots__ = ("__dict__", "pick_firsts", "pick_given", "pick_repeats", "pick_results", "variants")

    def __init__(self, calls: Sequence[Call], wiring: Sequence[int], offsets: dict[int, int]) -> None:
        self.program = Program(calls, [(cell, offsets.get(i, 0)) for i, cell in enumerate(wiring)])
        self.results = list(self.program.makers)
        self.given = sorted(set(wiring) - set(self.results))
        self.pick_given, self.pick_results = _getter(self.given), _getter(self.results)
        repeats = [position for position, first in enumerate(wiring) if position != first]
        self.pick_repeats, self.pick_firsts = _getter(repeats), _getter([wiring[position] for position in repeats])
        self.written = [index for index, cell in enumerate(self.given) if cell in self.program.written]
        self.variants: BoundedCache[tuple[bool, ...], tuple[Tiered, list[int]]] = BoundedCache(_MOST_VARIANTS)

    @hot
    def bound_to(self, operands: list[Holder], /) -> _Bound | None:
        """The sequence on some holders, if they are wired as its own were."""
        given, results = self.pick_given(operands), self.pick_results(operands)
        distinct = set(given + results)
        if len(distinct) < len(given) + len(results) or self.pick_repeats(operands) != self.pick_firsts(operands):
            return None
        return self, given, results

    def variant(self, held: tuple[bool, ...]) -> tuple[Tiered, list[int]]:
        kept = list(itertools.compress(self.results, held))
        capacities = [self.program.makers[cell][1] for cell in kept]
        return self.variants.store(held, (Tiered(self.program, self.given + kept), capacities))


_Bound = tuple[_Sequence, Sequence[Holder], Sequence[Holder]]
"""A sequence, the holders that it is given, and its results."""

_sequences: BoundedCache[Hashable, _Sequence] = BoundedCache(_MOST_CACHED_OPERANDS)
"""By their calls and their wiring. The latest with some calls is also found by those alone, which is quicker."""

Entries = Sequence[tuple[Call, list[Holder]]]


@hot
def _written(entries: Entries, /) -> set[Holder]:
    roots = set()
    for call, holders in entries:
        for index in call.writes:
            roots.add(holders[index].root)
    return roots


@hot
def _has_window(operands: list[Holder], /) -> bool:
    for holder in operands:  # noqa: SIM110 (a generator would be interpreted)
        if type(holder) is Window:
            return True
    return False


@hot
def _open_windows(operands: list[Holder], entries: Entries, /) -> tuple[tuple[int, int], ...]:
    """Replace windows onto memory that the sequence changes by that memory, and return their offsets.

    Other windows stay, as inputs of their own: a batch sliced from a data set starts anywhere.
    """
    if not _has_window(operands):
        return ()
    written, offsets = _written(entries), []
    for index, holder in enumerate(operands):
        if type(holder) is Window and (holder.root.address is None or holder.root in written):
            operands[index] = holder.root
            offsets.append((index, holder.offset))
    return tuple(offsets)


def _sequence_wired_as(
    calls: tuple[Call, ...], offsets: tuple[tuple[int, int], ...], operands: list[Holder]
) -> _Sequence:
    first_uses: dict[Holder, int] = {}
    wiring = tuple(map(first_uses.setdefault, operands, itertools.count()))
    key = (calls, offsets, wiring)
    return _sequences.get(key) or _sequences.store(
        key, _Sequence(calls, wiring, dict(offsets)), len(wiring) + PLAN_WEIGHT
    )


@hot
def _bound(entries: Entries, /) -> _Bound:
    calls: list[Call] = []
    operands: list[Holder] = []
    for call, holders in entries:
        calls.append(call)
        operands += holders
    key = tuple(calls), _open_windows(operands, entries)
    if (sequence := _sequences.get(key)) is not None and (bound := sequence.bound_to(operands)) is not None:
        return bound
    sequence = _sequences[key] = _sequence_wired_as(key[0], key[1], operands)
    return sequence, sequence.pick_given(operands), sequence.pick_results(operands)


class Recording:
    """The calls that a thread has deferred. Only that thread adds to them, but any thread may run them."""

    __slots__ = ("_error", "_lock", "_log", "_running", "entries")

    @hot
    def __init__(self, log: list[Flush], /) -> None:
        self.entries: list[tuple[Call, list[Holder]]] = []
        self._log = log
        self._lock = _thread.RLock()
        self._running: _Bound | None = None
        self._error: Exception | None = None
        log.clear()

    def conflicts(self, read: Sequence[Holder], written: Sequence[Holder]) -> bool:
        """Whether another thread must wait for these calls before it reads some holders and writes others."""
        roots, targets = {holder.root for holder in read}, {holder.root for holder in written}
        if any(root.address is None for root in roots):
            return True
        entries, running = self.entries.copy(), self._running
        changed = _written(entries)
        used: list[Sequence[Holder]] = [holders for _, holders in entries]
        if running is not None:
            sequence, given, results = running
            changed.update(results, (given[index] for index in sequence.written))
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
                    self._run(is_last)
                except BaseException as error:
                    self._discard_from(getattr(error, "position", 0))
                    raise
                finally:
                    self._running = None

    @hot
    def _take(self, /) -> _Bound:
        """Move the calls from `entries` to `_running`."""
        entries = self.entries[:]
        self._running = running = _bound(entries)
        self.entries[: len(entries)] = ()
        return running

    @hot
    def _run(self, is_last: bool, /) -> None:
        sequence, given, results = self._take()
        holders, kept = list(given), []
        flags: list[bool] = []
        for count in map(sys.getrefcount, results):
            if is_held := count > _UNHELD:
                kept.append(results[len(flags)])
            flags.append(is_held)
        runner, capacities = sequence.variants.get(tuple(flags)) or sequence.variant(tuple(flags))
        holders += map(Storage.allocate, kept, capacities)
        (runner.plan or runner).run(holders, local.state)
        if len(self._log) < _MOST_LOGGED:
            self._log.append((runner, None if is_last else user_line()))

    def _discard_from(self, position: int) -> None:
        """Mark the results that an error kept from being computed."""
        if self._running is not None:
            sequence, _, results = self._running
            for cell, storage in zip(sequence.results, results, strict=True):
                if sequence.program.makers[cell][0] >= position:
                    storage.discard()
