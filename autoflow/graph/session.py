"""Sessions, which hold a Graph's variables and run it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from autoflow.autograd.modes import no_grad
from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import execute
from autoflow.core import arrays
from autoflow.core.errors import ClosedError
from autoflow.core.sizes import differ
from autoflow.core.state import local
from autoflow.core.tensor import Tensor, wrap
from autoflow.graph import replay
from autoflow.graph.graph import Graph
from autoflow.graph.operation import Operation, Output, Port
from autoflow.nn.module import Module
from autoflow.ops.creation import as_tensor

Where = Output | Operation | str | tuple[str, int]
"""An Output, or its operation's name, perhaps with an index: "name", "name:1" or ("name", 1)."""

_MOST_PLANS = 64


class Session:
    """Runs a Graph, operations added later included, and holds the values of its variables."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._values: dict[Operation, Tensor] = {}
        self._prepared: BoundedCache[Hashable, replay.Prepared] = BoundedCache(_MOST_PLANS)
        self._closed = False

    def _require_open(self, op: str) -> None:
        if self._closed:
            raise ClosedError(f"{op}: this Session has been closed: open another")

    def runner(self) -> Runner:
        """A fresh description of a run."""
        self._require_open("runner")
        return Runner(self)

    def _value(self, variable: Operation) -> Tensor:
        if variable not in self._values:
            assert variable.value is not None
            self._values.setdefault(variable, arrays.copy_of(arrays.peek(variable.value)))
        return self._values[variable]

    def _run(self, feeds: dict[Port, Tensor], fetches: list[Port], targets: list[Operation]) -> list[Tensor]:
        self._require_open("run")
        specs = {port: value._spec for port, value in feeds.items()}
        key = (*specs.items(), None, *fetches, *targets)
        call, variables = self._prepared.get(key) or self._prepared.store(key, replay.prepare(specs, fetches, targets))
        holders = [value._data for value in (*feeds.values(), *map(self._value, variables))]
        execute(call, holders, local.state, True)
        return list(map(wrap, call.outputs, holders[len(call.inputs) :]))

    def copy_to(self, module: Module) -> None:
        """Write the variables' values into the parameters and buffers of a Module that the graph uses."""
        self._require_open("copy_to")
        lifted = self.graph._builder.lifted
        with no_grad():
            for tensor in (*module.parameters(), *module.buffers()):
                if tensor in lifted:
                    tensor.copy_(self._value(lifted[tensor]))

    def close(self) -> None:
        """Release the variables and the plans."""
        self._closed = True
        self._values.clear()
        self._prepared.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Runner:
    """What to feed, fetch and run. Its methods chain, and it can be run again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._feeds: dict[Port, Tensor] = {}
        self._fetches: list[Port] = []
        self._targets: list[Operation] = []

    def _find(self, op: str, where: Where) -> Port:
        graph = self._session.graph
        if isinstance(where, Output):
            return graph._builder.port_of(where)
        name, number = (
            (where.name, 0) if isinstance(where, Operation) else where if isinstance(where, tuple) else (where, 0)
        )
        stem, _, suffix = name.rpartition(":")
        if suffix.isdecimal() and graph.operation(name) is None:
            name, number = stem, int(suffix)
        operation = graph.operation(name)
        if operation is None or (isinstance(where, Operation) and operation is not where):
            raise ValueError(f"{op}: the graph has no operation named {name!r}: graph.operations() lists them")
        if op != "add_target" and not 0 <= number < operation.num_outputs:
            raise ValueError(f"{op}: {name!r} has {operation.num_outputs} output(s), so there is no output {number}")
        return Port(operation, number)

    def feed(self, where: Where, value: Any) -> Self:
        """Give an Output a value, in place of computing it."""
        port = self._find("feed", where)
        is_typed = isinstance(value, Tensor | np.ndarray | np.generic)
        tensor = as_tensor(value)
        if not is_typed and tensor.dtype.kind <= port.spec.dtype.kind:
            tensor = as_tensor(value, port.spec.dtype)
        if tensor.dtype is not port.spec.dtype or differ(tensor.shape, port.spec.shape):
            raise ValueError(
                f"feed: {port.operation.name!r} takes a {port.spec}, got a {tensor._spec}: convert the value"
            )
        self._feeds[port] = tensor
        return self

    def fetch(self, where: Where) -> Self:
        """Have `run` return an Output's value."""
        self._fetches.append(self._find("fetch", where))
        return self

    def add_target(self, where: Where) -> Self:
        """Have `run` perform an operation for its effect."""
        self._targets.append(self._find("add_target", where).operation)
        return self

    def run(self) -> list[Tensor]:
        """Run what the fetches and targets need, and return new tensors in the order of the fetches."""
        if not self._fetches and not self._targets:
            raise ValueError("run: there is nothing to run: call fetch() or add_target() first")
        return self._session._run(self._feeds, self._fetches, self._targets)
