"""Run a call now, or record it for later."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from autoflow.compiler.plan import Plan
from autoflow.compiler.program import Program
from autoflow.compiler.tracing import Trace
from autoflow.core import strings
from autoflow.core.op import Call
from autoflow.core.state import State, deferring, wait_for_others
from autoflow.core.storage import Holder, Snapshot, Storage, shifted
from autoflow.hot import hot

_CHEAP_COPY_BYTES = 1 << 20
_TRUSTED, _PATIENCE, _CLOSELY = 8, 16, 8


def plan_of(call: Call) -> Plan:
    if call.plan is None:
        call.plan = Plan.of_call(call)
    return call.plan


@hot
def execute(call: Call, holders: list[Holder], state: State, shared: bool, /) -> None:
    """Run or record a call on its operands' holders, and append those of its results.

    `shared` says whether any operand's memory is.
    """
    recording = state.recording
    if deferring and (len(deferring) > 1 or deferring[0] is not recording) and type(recording) is not Trace:
        wait_for_others(recording, holders, [holders[index] for index in call.writes])
    if shared and not _prepare_shared(call, holders, state):
        recording = None
    for index in call.writes:
        holders[index].version += 1
    if recording is None:
        for spec in call.outputs:
            holders.append(Storage().allocate(spec.capacity))
        (call.plan or plan_of(call)).run(holders, state)
    else:
        for _ in call.outputs:
            holders.append(Storage())
        recording.entries.append((call, holders))
    if call.makes_strings:
        strings.track(call, holders)


@hot
def _prepare_shared(call: Call, holders: list[Holder], state: State, /) -> bool:
    """Check writes to shared memory, and say whether the call may be deferred.

    NumPy can change shared memory at any moment, so a deferred call reads a copy. A call that writes
    such memory, or picks a little out of a lot of it, runs at once.
    """
    deferrable = state.recording is not None
    for index in call.writes:
        if holders[index].shared:
            _prepare_write(call, holders[index].root)
            deferrable = deferrable and not holders[index].shared
    if deferrable and _copy_shared(call, holders):
        return True
    if state.recording is not None:
        state.recording.flush()
    return False


@hot
def _copy_shared(call: Call, holders: list[Holder], /) -> bool:
    """Replace the shared holders by copies, unless one of those would cost too much."""
    for index, spec in enumerate(call.inputs):
        if holders[index].shared:
            assert spec is not None
            if spec.nbytes > _CHEAP_COPY_BYTES and spec.nbytes > 16 * sum(out.nbytes for out in call.outputs):
                return False
            holders[index] = Snapshot(holders[index], spec.nbytes, spec.capacity)
    return True


def _prepare_write(call: Call, storage: Storage) -> None:
    if storage.read_only:
        raise RuntimeError(f"{call.op}: the tensor's memory is read-only: write to a clone()")
    if storage.twins:
        raise RuntimeError(
            f"{call.op}: view() had to copy this channels-last tensor, so a write would not reach both: "
            "call contiguous() before view()"
        )
    storage.savers_copy = None  # the new version makes what was saved unusable anyway
    storage.review_sharing()


def interpret(program: Program, ports: Sequence[int], holders: Sequence[Holder], state: State) -> None:
    """Run a program one call at a time on the eager kernels, which for a single run is quicker than compiling it."""
    cells = {**program.constants, **dict(zip(ports, holders, strict=True))}
    last_use = {cell: position for position, (_, uses) in enumerate(program.instructions) for cell, _ in uses}
    for position, (call, uses) in enumerate(program.instructions):
        try:
            for cell, _ in uses[len(call.inputs) :]:
                if cell not in cells:
                    cells[cell] = Storage().allocate(program.makers[cell][1])
            plan_of(call).run([shifted(cells[cell], offset) if offset else cells[cell] for cell, offset in uses], state)
        except BaseException as error:
            error.position = position  # type: ignore[attr-defined]
            raise
        for cell, _ in uses:
            if last_use[cell] == position:
                cells.pop(cell, None)


class Tiered:
    """Runs a program as a plan would: by interpreting it at first, and compiled once that is likely to pay.

    The first few programs of a process are likely to be its training step, and are compiled at once. A later
    one is compiled for its second run if this follows the first closely. One program among very many, as with
    sequences of all lengths, has to come back more often.
    """

    _clock = itertools.count()

    def __init__(self, program: Program, ports: Sequence[int]) -> None:
        self.program, self.ports = program, ports
        self.plan: Plan | None = None
        self._runs = self._last_run = 0

    def run(self, holders: list[Holder], state: State) -> None:
        if self.plan is None:
            now, before = next(self._clock), self._last_run
            self._runs, self._last_run = self._runs + 1, now
            is_new = self._runs == 1 or (self._runs < _PATIENCE and now - before > _CLOSELY)
            if is_new and now >= _TRUSTED:
                interpret(self.program, self.ports, holders, state)
                return
            self.plan = Plan.of_program(self.program, self.ports)
        self.plan.run(holders, state)
