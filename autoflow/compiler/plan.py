"""A Plan: a table of kernel launches that runs in one native call."""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import gc
import itertools
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autoflow.compiler import chains, fusion, loops, lowering, memory
from autoflow.compiler.program import Place, Program
from autoflow.core import ir
from autoflow.core.op import Call
from autoflow.core.spec import Role, Spec
from autoflow.core.state import State
from autoflow.core.storage import NEVER_COMPUTED, Holder, Storage, address_of, capacity_for
from autoflow.hot import activate, hear_interrupts, hot
from autoflow.kernels import layout, pool

_CHUNK_NANOSECONDS = 2500
_MOST_CHUNKS = 256
_GIL_NANOSECONDS = 5000
"""A shorter plan keeps the GIL, since getting it back may take far longer."""
_SEGMENT_NANOSECONDS = 2e8
"""A longer plan returns to Python about this often, so that Ctrl-C is heard."""


class Step(NamedTuple):
    """What a plan remembers of an `ir.Launch`."""

    label: str
    positions: tuple[int, ...]
    fault: Callable[[int], Exception] | None
    nanoseconds: float


class Timing(NamedTuple):
    """One launch, as a profile records it."""

    name: str
    """The ops that it does, joined by " + "."""
    start: float
    seconds: float
    positions: tuple[int, ...]
    """Which of its program's instructions it did work for."""


def _chunks(launch: ir.Launch, most: int) -> int:
    if launch.fault or launch.nanoseconds < chains.SHARED_NANOSECONDS:
        return 1
    wanted, threads = min(int(launch.nanoseconds / _CHUNK_NANOSECONDS), most), pool.get_num_threads()
    return min(launch.items, wanted // threads * threads or wanted)


def _port(index: int, spec: Spec | None) -> Place:
    is_number = spec is not None and spec.role == Role.NUMBER
    return ir.Buffer(slot=index + 1, contents=ir.Contents.NUMBER if is_number else ir.Contents.MEMORY), 0


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Planning makes a great many objects and no cycles, and looking for those would take a third of its time."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:  # or else another thread may be about to enable it
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


class Plan:
    """Compiled work over a list of holders. Several threads may run one plan at once."""

    __slots__ = ("__dict__", "_launch", "_segments", "workspace")

    @_without_collection()
    def __init__(
        self,
        primitives: Iterable[lowering.Primitive],
        ports: int,
        threads: int | None = None,
        flushing: Container[int] = (),
    ) -> None:
        is_limited = threads is not None and 0 < threads < pool.get_num_threads()
        launches = loops.launches(fusion.fuse(lowering.lower(primitives, flushing)))
        gathered = chains.separate(launches) if is_limited else chains.gather(launches, pool.get_num_threads())
        workspace = memory.place(gathered, ports + 1)
        gathered = [chain for chain in gathered if not chain.launches[0].destination]
        self.workspace = workspace and capacity_for(workspace)
        launches = [launch for chain in gathered for launch in chain.launches]
        self.launches = [Step(each.label, each.positions, each.fault, each.nanoseconds) for each in launches]
        self._kept = [buffer.keep for launch in launches for buffer in launch.reads if buffer.keep is not None]
        self._encode(gathered, threads if threads and is_limited else _MOST_CHUNKS)
        self._launch = pool.launcher()
        activate()

    @classmethod
    def of_program(
        cls, program: Program, ports: Sequence[int], threads: int | None = None, flushes: bool = False
    ) -> Plan:
        """The plan that is run with a holder for each of the cells in `ports`, on at most `threads` threads."""
        specs = {
            cell: spec
            for call, uses in program.instructions
            for (cell, _), spec in zip(uses, call.inputs + call.outputs, strict=True)
        }
        primitives = program.primitives({cell: _port(i, specs.get(cell)) for i, cell in enumerate(ports)})
        flushing = {i for i, (call, _) in enumerate(program.instructions) if flushes or call.op.flushes_denormals}
        return cls(primitives, len(ports), threads, flushing)

    @classmethod
    def of_call(cls, call: Call) -> Plan:
        if call.program is not None:
            return cls.of_program(call.program, call.program.ports, flushes=call.op.flushes_denormals)
        places = [_port(i, spec) for i, spec in enumerate(call.inputs + call.outputs)]
        return cls([(0, call, places)], len(places))

    def _encode(self, gathered: Sequence[chains.Chain], most_chunks: int) -> None:
        launches = [(chain, launch) for chain in gathered for launch in chain.launches]
        starts: dict[ir.Argument, int] = {}
        constants: list[int] = []
        for table in (argument for _, launch in launches for argument in launch.arguments):
            if not isinstance(table, int | ir.View) and table not in starts:
                starts[table] = 8 * len(constants)
                constants += table
        self._constants = np.array(constants, np.int64)
        base = address_of(self._constants)
        self._steps: list[array.array[int]] = []
        for chain, launch in launches:
            assert len(launch.arguments) <= layout.MOST_ARGUMENTS
            chunks, continues = chain.bands or _chunks(launch, most_chunks), launch is not chain.launches[-1]
            spread = chain.bands * launch.items_per_band or launch.items
            words = [launch.function, launch.items, spread, chunks, continues, False, len(launch.arguments)]
            for argument in launch.arguments:
                if isinstance(argument, ir.View):
                    buffer, offset = argument.buffer, argument.offset * argument.dtype.itemsize
                    assert buffer.slot is not None
                    words += [buffer.band_bytes << 32 | buffer.slot, buffer.base + offset]
                else:
                    words += [0, base + starts[argument] if isinstance(argument, tuple) else argument]
            if chunks > 1:
                pool.start_workers()
            self._steps.append(array.array("q", words))
        elapsed = itertools.accumulate((launch.nanoseconds for launch in self.launches), initial=0.0)
        periods = [int(start // _SEGMENT_NANOSECONDS) for start, _ in zip(elapsed, self.launches, strict=False)]
        groups = itertools.groupby(range(len(periods)), periods.__getitem__)
        self._segments = [self._segment(list(numbers)) for _, numbers in groups]

    def _segment(self, numbers: Sequence[int]) -> tuple[int, int, np.ndarray]:
        """Consecutive launches as a table for the executor: its address, its first launch, and its memory."""
        releases_gil = sum(self.launches[number].nanoseconds for number in numbers) > _GIL_NANOSECONDS
        steps = [self._steps[number][:] for number in numbers]
        if steps[-1][layout.CONTINUES] or self._steps[numbers[0] - 1][layout.CONTINUES]:  # a chain is cut
            for step in steps:
                step[layout.PART] = True
            steps[-1][layout.CONTINUES] = False
        table = np.concatenate([[len(numbers), releases_gil], np.frombuffer(b"".join(steps), np.int64)])
        return address_of(table), numbers[0], table

    @hot
    def run(self, holders: list[Holder], state: State, /) -> None:
        """Run, and raise what a step finds. The exception's `position` is then that of the step's instruction."""
        if self.workspace:
            holders = holders + [Storage().allocate(self.workspace)]  # noqa: RUF005
        for address, first, _ in self._segments if state.profile is None else self._timed(state.profile):
            if first:
                hear_interrupts()
            failed = self._launch(address, state.scratch or _new_scratch(state), holders)
            if failed:
                raise self._error(first, failed, state)

    def _timed(self, profile: list[Timing]) -> Iterator[tuple[int, int, np.ndarray]]:
        for launch, segment in zip(self.launches, self._single_steps, strict=True):
            start = time.perf_counter()
            yield segment
            profile.append(Timing(launch.label, start, time.perf_counter() - start, launch.positions))

    @functools.cached_property
    def _single_steps(self) -> list[tuple[int, int, np.ndarray]]:
        return [self._segment([number]) for number in range(len(self.launches))]

    def _error(self, first: int, failed: int, state: State) -> Exception:
        if failed == layout.NO_ADDRESS:
            return RuntimeError(NEVER_COMPUTED)
        launch = self.launches[first + failed - 1]
        assert launch.fault is not None
        error = launch.fault(ctypes.c_int64.from_address(state.scratch).value)
        error.position = launch.positions[0]  # type: ignore[attr-defined]
        return error


def _new_scratch(state: State) -> int:
    state.scratch_memory = storage = Storage().allocate(layout.SCRATCH_BYTES)
    state.scratch = storage.address
    return state.scratch
