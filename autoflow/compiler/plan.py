"""A Plan: a table of kernel launches that runs in one native call."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from autoflow.compiler import fusion, loops, lowering, memory
from autoflow.compiler.program import Place, Program
from autoflow.core import ir
from autoflow.core.arrays import NEVER_COMPUTED
from autoflow.core.op import Call
from autoflow.core.spec import Role, Spec
from autoflow.core.state import State
from autoflow.core.storage import Holder, Storage, address_of, capacity_for
from autoflow.kernels import layout, pool

_CHUNK_NANOSECONDS = 2500
_SHARED_NANOSECONDS = 8000
"""Shorter work stays on the calling thread."""
_MOST_CHUNKS = 256
_GIL_NANOSECONDS = 5000
"""A shorter plan keeps the GIL, since getting it back may take far longer."""


class Timing(NamedTuple):
    """One launch, as a profile records it."""

    name: str
    """The ops that it does, joined by " + "."""
    start: float
    seconds: float
    positions: tuple[int, ...]
    """Which of its program's instructions it did work for."""


def _chunks(launch: ir.Launch) -> int:
    if launch.fault or launch.nanoseconds < _SHARED_NANOSECONDS:
        return 1
    return min(launch.items, int(launch.nanoseconds / _CHUNK_NANOSECONDS), _MOST_CHUNKS)


def _port(index: int, spec: Spec | None) -> Place:
    is_number = spec is not None and spec.role == Role.NUMBER
    return ir.Buffer(slot=index + 1, contents=ir.Contents.NUMBER if is_number else ir.Contents.MEMORY), 0


class Plan:
    """Compiled work over a list of holders. Several threads may run one plan at once."""

    def __init__(self, primitives: Iterable[lowering.Primitive], ports: int) -> None:
        self.launches = loops.launches(fusion.fuse(lowering.lower(primitives)))
        workspace = memory.place(self.launches, ports + 1)
        self.workspace = workspace and capacity_for(workspace)
        self._encode()
        self._launch = pool.launcher()

    @classmethod
    def of_program(cls, program: Program, ports: Sequence[int]) -> Plan:
        """The plan that is run with a holder for each of the cells in `ports`."""
        specs = {
            cell: spec
            for call, uses in program.instructions
            for (cell, _), spec in zip(uses, call.inputs + call.outputs, strict=True)
        }
        return cls(program.primitives({cell: _port(i, specs.get(cell)) for i, cell in enumerate(ports)}), len(ports))

    @classmethod
    def of_call(cls, call: Call) -> Plan:
        if call.program is not None:
            return cls.of_program(call.program, call.program.ports)
        places = [_port(i, spec) for i, spec in enumerate(call.inputs + call.outputs)]
        return cls([(0, call, places)], len(places))

    def _encode(self) -> None:
        starts: dict[tuple[int, ...], int] = {}
        constants: list[int] = []
        for table in (a for launch in self.launches for a in launch.arguments if type(a) is tuple):
            if table not in starts:
                starts[table] = 8 * len(constants)
                constants += table
        self._constants = np.array(constants, np.int64)
        base = address_of(self._constants)
        words = [len(self.launches), sum(launch.nanoseconds for launch in self.launches) > _GIL_NANOSECONDS]
        for launch in self.launches:
            assert len(launch.arguments) <= layout.MOST_ARGUMENTS
            words += [launch.function, launch.items, _chunks(launch), len(launch.arguments)]
            for argument in launch.arguments:
                if isinstance(argument, ir.View):
                    assert argument.buffer.slot is not None
                    words += [argument.buffer.slot, argument.buffer.base + argument.offset * argument.dtype.itemsize]
                else:
                    words += [0, base + starts[argument] if isinstance(argument, tuple) else argument]
            if _chunks(launch) > 1:
                pool.start_workers()
        self._table = np.array(words, np.int64)
        self._address = address_of(self._table)

    def run(self, holders: list[Holder], state: State) -> None:
        """Run, and raise what a step finds. The exception's `position` is then that of the step's instruction."""
        if self.workspace:
            holders = [*holders, Storage().allocate(self.workspace)]
        try:
            launch = self._launch if state.profile is None else functools.partial(self._launch_timed, state.profile)
            failed = launch(self._address, state.scratch or _new_scratch(state), holders)
        except TypeError:
            raise RuntimeError(NEVER_COMPUTED) from None
        if failed:
            raise self._error(failed - 1, state)

    def _launch_timed(self, profile: list[Timing], _: int, scratch: int, holders: list[Holder]) -> int:
        start = layout.PLAN_HEADER
        for number, launch in enumerate(self.launches):
            end = start + layout.STEP_HEADER + 2 * len(launch.arguments)
            table, start = np.concatenate([[1, True], self._table[start:end]]), end
            address, began = address_of(table), time.perf_counter()
            if self._launch(address, scratch, holders):
                return number + 1
            profile.append(Timing(launch.label, began, time.perf_counter() - began, launch.positions))
        return 0

    def _error(self, step: int, state: State) -> Exception:
        fault = self.launches[step].fault
        assert fault is not None
        error = fault(ctypes.c_int64.from_address(state.scratch).value)
        error.position = self.launches[step].positions[0]  # type: ignore[attr-defined]
        return error


def _new_scratch(state: State) -> int:
    state.scratch_memory = storage = Storage().allocate(layout.SCRATCH_BYTES)
    state.scratch = storage.address
    return state.scratch
