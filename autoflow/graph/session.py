"""Sessions, which hold a Graph's variables and run it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from autoflow.autograd.modes import no_grad
from autoflow.boundary.blob import Blob
from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import execute
from autoflow.compiler.plan import Plan, Timing
from autoflow.compiler.timeline import Step, Timeline
from autoflow.core import dtypes
from autoflow.core.errors import ClosedError
from autoflow.core.state import local, settle
from autoflow.core.tensor import Proxy, Tensor, wrap
from autoflow.graph import copying
from autoflow.graph.graph import Graph, as_value
from autoflow.graph.operation import Operation, Output, Port
from autoflow.graph.ranks import disagree
from autoflow.graph.replay import Schedule, Traced
from autoflow.nn.module import Module
from autoflow.ops.creation import as_tensor

Where = Output | Operation | str | tuple[str, int]
"""An Output, or its operation's name, perhaps with an index: "name", "name:1" or ("name", 1)."""

_MOST_PLANS = 64


@dataclass(frozen=True)
class SessionConfig:
    """How a Session runs. `threads` is the most that one run uses, out of the pool that `set_num_threads` sizes."""

    threads: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            raise ValueError(f"SessionConfig: got threads={self.threads!r}: give a positive whole number, or None")


@dataclass(frozen=True)
class RunOptions:
    """How one run goes. With `trace`, its kernels are launched one at a time and timed."""

    trace: bool = False


class Run(NamedTuple):
    """The fetched tensors, and the kernels that ran: none are listed unless the run's options asked for a trace."""

    outputs: list[Tensor]
    metadata: Timeline


class Session:
    """Runs a Graph, operations added later included, and holds the values of its variables.

    Runs from several threads overlap, but for those that change variables, which take turns.
    """

    def __init__(self, graph: Graph, config: SessionConfig | None = None) -> None:
        if not isinstance(graph, Graph) or not isinstance(config, SessionConfig | None):
            raise TypeError(f"Session: expected a Graph and a SessionConfig, got {graph!r:.60} and {config!r:.60}")
        graph._builder.require_open("Session")
        self.graph, self.config = graph, config or SessionConfig()
        self._values: Mapping[Operation, Tensor] = {}
        """The variables that have changed. Neither this nor its tensors are ever written: a run replaces it whole."""
        self._schedules: BoundedCache[Hashable, Schedule] = BoundedCache(_MOST_PLANS)
        self._plans: BoundedCache[Hashable, Traced] = BoundedCache(_MOST_PLANS)
        self._preparing, self._changing, self._counting = threading.Lock(), threading.Lock(), threading.Lock()
        self._idle = threading.Condition(self._counting)
        self._running = 0
        self._closed = False

    def _require_open(self, op: str) -> None:
        if self._closed:
            raise ClosedError(f"{op}: this Session has been closed: open another")

    def runner(self) -> Runner:
        """A fresh description of a run."""
        self._require_open("runner")
        return Runner(self)

    def _find(self, op: str, where: Where) -> Port:
        self._require_open(op)
        builder = self.graph._builder
        if isinstance(where, Output):
            return builder.port_of(where)
        if isinstance(where, str):
            name, colon, suffix = where.partition(":")
            name, number = (name, int(suffix)) if colon and suffix.isdecimal() else (where, 0)
        elif isinstance(where, Operation):
            name, number = where.name, 0
        elif isinstance(where, tuple) and len(where) == 2 and isinstance(where[1], int | np.integer):
            name, number = where
        else:
            raise TypeError(f"{op}: expected an Output, a name or (name, index), got {where!r:.80}")
        operation = builder.operations.get(name)
        if operation is None or (isinstance(where, Operation) and operation is not where):
            raise ValueError(f"{op}: the graph has no operation named {name!r}: graph.operations() lists them")
        is_bare_target = op == "add_target" and not number  # which needs no outputs
        if not 0 <= number < operation.num_outputs and not is_bare_target:
            raise ValueError(f"{op}: {name!r} has {operation.num_outputs} output(s), so there is no output {number}")
        return Port(operation, number)

    def _current(self, variables: Sequence[Operation]) -> list[Any]:
        values = self._values
        return [values.get(variable, variable.value) for variable in variables]

    def _run(
        self,
        feeds: Mapping[Port, Tensor],
        fetches: Sequence[Port],
        targets: Sequence[Operation],
        steps: list[Step] | None,
    ) -> list[Tensor]:
        with self._counting:
            self._require_open("run")
            self._running += 1
        try:
            settle()
            key = (tuple(feeds), tuple(fetches), tuple(targets))
            if (schedule := self._schedules.get(key)) is None:
                with self._preparing:
                    schedule = self._schedules.get(key) or self._schedules.store(key, Schedule(*key))
            with self._changing if schedule.changed else contextlib.nullcontext():
                inputs = [*feeds.values(), *self._current(schedule.variables)]
                results = _execute(self._traced(schedule, inputs), inputs, steps)
                if schedule.changed:
                    self._values = {**self._values, **dict(zip(schedule.changed, results[len(fetches) :], strict=True))}
            return results[: len(fetches)]
        finally:
            with self._counting:
                self._running -= 1
                if self._closed:
                    self._idle.notify_all()

    def _traced(self, schedule: Schedule, inputs: Sequence[Tensor]) -> Traced:
        decisive = [inputs[position].tobytes() for position in schedule.decisive]
        key = (schedule, *[tensor._spec for tensor in inputs[: len(schedule.feeds)]], *decisive)
        if (traced := self._plans.get(key)) is None:
            with self._preparing:
                if (traced := self._plans.get(key)) is None:
                    traced = schedule.trace(inputs)
                    program = traced.call.program
                    traced.call.plan = Plan.of_program(program, program.ports, self.config.threads)
                    self._plans.store(key, traced)
        return traced

    def copy_to(self, module: Module) -> None:
        """Write the variables' values into the parameters and buffers of a Module that the graph uses."""
        self._require_open("copy_to")
        lifted = self.graph._builder.lifted
        state = [*module.parameters(), *module.buffers()]
        tensors = [tensor for tensor in state if tensor in lifted]
        if state and not tensors:
            raise ValueError(f"copy_to: the graph uses nothing of this {type(module).__name__}: pass the one it called")
        with no_grad():
            for tensor, value in zip(tensors, self._current([lifted[tensor] for tensor in tensors]), strict=True):
                tensor.copy_(value)

    def freeze(self, outputs: Sequence[Where] | None = None) -> Graph:
        """A new Graph with the same names, in which the variables are constants of their present values.

        Given some `outputs`, it has only the operations that they need.
        """
        self._require_open("freeze")
        if not isinstance(outputs, list | tuple | None):
            raise TypeError(f"freeze: expected a list of Outputs or names, got {outputs!r:.80}")
        ports = outputs and [self._find("freeze", where) for where in outputs]
        return copying.frozen(self.graph, self._values, ports)

    def close(self) -> None:
        """Wait for the runs in progress, and release the variables and the plans."""
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self._running)
        self._values = {}
        self._schedules.clear()
        self._plans.clear()

    def __enter__(self) -> Self:
        self._require_open("with")
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _execute(traced: Traced, inputs: Sequence[Tensor], steps: list[Step] | None) -> list[Tensor]:
    """Run now, even under `jit`, since other threads may read the variables' next values at any moment."""
    state, holders = local.state, [tensor._data for tensor in inputs]
    recording, profile = state.recording, state.profile
    timings: list[Timing] = []
    state.recording, state.profile = None, profile if steps is None else timings
    try:
        execute(traced.call, holders, state, False)
    except Exception as error:
        if (position := getattr(error, "position", len(traced.owners))) < len(traced.owners):
            error.add_note(f"raised by the operation {traced.owners[position][0]!r}")
        raise
    finally:
        state.recording, state.profile = recording, profile
    if steps is not None:
        if profile is not None:
            profile += timings
        for timing in timings:
            covered = (name for i in sorted(timing.positions) if i < len(traced.owners) for name in traced.owners[i])
            steps.append(Step(timing.name, timing.start, timing.seconds, tuple(dict.fromkeys(covered))))
    return list(map(wrap, traced.call.outputs, holders[len(inputs) :]))


def _as_feed(value: Any, dtype: dtypes.DType) -> Tensor:
    """Arrays and Blobs keep their dtype, as tensors do: they are read in place."""
    if isinstance(value, Proxy):
        raise TypeError(f"feed: {value!r} has no value: give a tensor, an array or a Blob")
    if isinstance(value, np.ndarray | np.generic):
        return as_tensor(value)
    return value.tensor() if isinstance(value, Blob) else as_value(value, dtype)


class Runner:
    """What to feed, fetch and run. Its methods chain, and it can be run again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._feeds: dict[Port, Tensor] = {}
        self._fetches: list[Port] = []
        self._targets: list[Operation] = []
        self._options = RunOptions()

    def feed(self, where: Where, value: Any) -> Self:
        """Give an Output a value, in place of computing it. A tensor, an array or a Blob is read by `run`."""
        port = self._session._find("feed", where)
        spec = port.spec
        tensor = _as_feed(value, spec.dtype)
        if disagree(tensor._spec, spec):
            raise ValueError(f"feed: {port.operation.name!r} takes a {spec}, got a {tensor._spec}: convert the value")
        self._feeds[port] = tensor
        return self

    def fetch(self, where: Where) -> Self:
        """Have `run` return an Output's value."""
        self._fetches.append(self._session._find("fetch", where))
        return self

    def add_target(self, where: Where) -> Self:
        """Have `run` perform an operation for its effect."""
        self._targets.append(self._session._find("add_target", where).operation)
        return self

    def set_options(self, options: RunOptions) -> Self:
        """Choose how the run goes."""
        if not isinstance(options, RunOptions):
            raise TypeError(f"set_options: expected a RunOptions, got {options!r:.80}")
        self._options = options
        return self

    def _run(self, steps: list[Step] | None) -> list[Tensor]:
        if not self._fetches and not self._targets:
            self._session._require_open("run")
            raise ValueError("run: there is nothing to run: call fetch() or add_target() first")
        return self._session._run(self._feeds, self._fetches, self._targets, steps)

    def run(self) -> list[Tensor]:
        """Run what the fetches and targets need, and return new tensors in the order of the fetches."""
        return self._run(None)

    def run_and_fetch_metadata(self) -> Run:
        """`run`, and also return what `RunOptions(trace=True)` recorded."""
        metadata = Timeline()
        return Run(self._run(metadata.steps if self._options.trace else None), metadata)
