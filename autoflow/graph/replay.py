"""Trace the part of a Graph that a run needs, on the shapes that it is fed, into one call."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply, apply_view, as_operand
from autoflow.compiler.tracing import trace
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown
from autoflow.core.spec import Spec, strided
from autoflow.core.tensor import Tensor, wrap
from autoflow.graph.building import ASSIGN, CONSTANT, IDENTITY, PLACEHOLDER, SIZE, VARIABLE, rebuilt
from autoflow.graph.operation import Operation, Port, ports_in

_RUN = Op("run")


class Prepared(NamedTuple):
    call: Call
    """Takes the feeds and then the variables, and returns the fetches."""
    variables: list[Operation]


def _needed(wanted: Iterable[Operation], fed: Collection[Port]) -> list[Operation]:
    """The operations that must run, each after all that it waits for. A fed port cuts off what lies above it."""
    ordered: dict[Operation, bool] = {}
    waiting = [(operation, False) for operation in reversed(list(wanted))]
    while waiting:
        operation, expanded = waiting.pop()
        if expanded:
            ordered[operation] = True
        elif operation not in ordered:
            ports = [port for port in (*operation.ports, *ports_in(operation.call.params)) if port not in fed]
            if operation.call.op is ASSIGN or operation.call.writes:
                ports.append(operation.operands[0])  # its variable, even if reads of that are fed
            earlier = [*(port.operation for port in ports), *operation.control_inputs]
            waiting += [(operation, True), *((other, False) for other in reversed(earlier))]
    return list(ordered)


class _Replay:
    def __init__(self, fed: Mapping[Port, Tensor], variables: Mapping[Operation, Tensor]) -> None:
        self.values, self.variables = dict(fed), variables
        self.updates: dict[Operation, Tensor] = {}
        """Each changed variable's next value, in memory of its own."""

    def resolved(self, value: Any) -> Any:
        """A setting or an operand, with values in place of ports and numbers in place of unknown sizes."""
        if isinstance(value, Port):
            return self.values[value]
        if isinstance(value, Unknown):
            return value.function(*map(self.resolved, value.arguments))
        return rebuilt(value, list(map(self.resolved, value))) if isinstance(value, tuple) else value

    def run(self, operation: Operation) -> None:
        try:
            results = self._results(operation)
        except RuntimeError as error:
            raise ValueError(f"run: {operation.name} does not suit what was fed: {error}") from None
        for number, result in enumerate([results] if isinstance(results, Tensor) else results):
            self.values.setdefault(Port(operation, number), result)

    def _results(self, operation: Operation) -> Any:
        op, operands, params = (
            operation.call.op,
            list(self.resolved(operation.operands)),
            self.resolved(operation.call.params),
        )
        if op is PLACEHOLDER:
            if Port(operation, 0) not in self.values:
                raise ValueError(f"run: the placeholder {operation.name!r} is needed but was not fed: feed() it")
            return ()
        if op is CONSTANT:
            assert operation.value is not None
            value, role = operation.value, operation.call.outputs[0].role
            return wrap(strided(value.shape, value.dtype, value._spec.strides, role), value._data)
        if op is VARIABLE:
            return self.variables[operation]
        if op is SIZE:
            return as_operand(params[0], op)
        if op is IDENTITY:
            return operands[0]
        if op is ASSIGN:
            self.updates[operation.operands[0].operation] = operands[1].clone()
            return operands[1]
        if op.offset is not None:
            return apply_view(op, operands[0].to(operands[0].dtype), params)
        for index in op.writes:
            variable = operation.operands[index].operation
            if variable not in self.updates:
                self.updates[variable] = self.variables[variable].clone()
            operands[index] = self.updates[variable]
        return apply(op, operands, params)

    def finish(self, fetches: Sequence[Port]) -> list[Tensor]:
        """Store the updates, and return the fetches as they were before that."""
        changing = {self.variables[variable]._data for variable in self.updates}
        results = [
            value.clone() if value._data.root in changing else value for value in map(self.values.__getitem__, fetches)
        ]
        for variable, value in self.updates.items():
            self.variables[variable].copy_(value)
        return [result.to(result.dtype) for result in results]


def prepare(feeds: Mapping[Port, Spec], fetches: Sequence[Port], targets: Sequence[Operation]) -> Prepared:
    operations = _needed([*(port.operation for port in fetches if port not in feeds), *targets], feeds)
    variables = [operation for operation in operations if operation.call.op is VARIABLE]

    def run(*tensors: Tensor) -> list[Tensor]:
        replay = _Replay(
            dict(zip(feeds, tensors, strict=False)), dict(zip(variables, tensors[len(feeds) :], strict=True))
        )
        for operation in operations:
            replay.run(operation)
        return replay.finish(fetches)

    specs = [*feeds.values(), *(variable.value._spec for variable in variables if variable.value is not None)]
    return Prepared(trace(_RUN, (), specs, run), variables)
