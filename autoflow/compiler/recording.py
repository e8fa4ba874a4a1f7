"""Deferred calls, and how a sequence of them finds its Plan."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import Tiered
from autoflow.compiler.program import Program
from autoflow.core.op import Call
from autoflow.core.state import local
from autoflow.core.storage import Holder, Window

_MOST_CACHED_OPERANDS = 200_000
_MOST_VARIANTS = 8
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


def _open_windows(calls: Sequence[Call], operands: list[Holder]) -> tuple[tuple[int, int], ...]:
    """Replace windows onto memory that the sequence changes by that memory, and return their offsets.

    Other windows stay, as inputs of their own: a batch sliced from a data set starts anywhere.
    """
    written, start = set(), 0
    for call in calls:
        for index in call.writes:
            written.add(operands[start + index].root)
        start += len(call.inputs) + len(call.outputs)
    offsets = []
    for index, holder in enumerate(operands):
        if type(holder) is Window and (holder.root.address is None or holder.root in written):
            operands[index] = holder.root
            offsets.append((index, holder.offset))
    return tuple(offsets)


class Recording:
    """The calls that a thread has deferred, with each one's holders in turn in `operands`."""

    __slots__ = ("calls", "operands")

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.operands: list[Holder] = []

    def _take(self) -> tuple[_Sequence, list[Holder], list[Holder]]:
        """Empty the recording. Return its sequence, the holders that it reads, and those that it makes."""
        calls, operands = tuple(self.calls), self.operands
        self.calls, self.operands = [], []
        offsets = _open_windows(calls, operands) if Window in map(type, operands) else ()
        wiring = tuple(map({}.setdefault, operands, itertools.count()))  # type: ignore[var-annotated]
        key = (calls, wiring, offsets)
        sequence = _sequences.get(key) or _sequences.store(key, _Sequence(calls, wiring, dict(offsets)), len(wiring))
        return sequence, [*sequence.pick_given(operands)], [*sequence.pick_results(operands)]

    def flush(self) -> None:
        """Run the calls. Only the results that a tensor or a node still holds get memory; the rest may fuse away."""
        if not self.calls:
            return
        sequence, holders, results = self._take()
        held = tuple(map(_UNHELD.__lt__, map(sys.getrefcount, results)))
        runner, capacities = sequence.variants.get(held) or sequence.variant(held)
        given = len(holders)
        try:
            for storage, capacity in zip(itertools.compress(results, held), capacities):  # noqa: B905
                holders.append(storage.allocate(capacity))
            (runner.plan or runner).run(holders, local.state)
        except BaseException as error:
            reached = getattr(error, "position", 0)
            for cell, storage in zip(runner.ports[given:], holders[given:], strict=False):
                if sequence.program.makers[cell][0] >= reached:
                    storage.discard()
            raise
