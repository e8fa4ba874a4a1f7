"""Trace the part of a Graph that a run needs, on the shapes that it is fed, into one call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply, apply_view, as_operand
from autoflow.compiler.tracing import trace
from autoflow.core import arrays
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown
from autoflow.core.spec import Spec, strided
from autoflow.core.state import local
from autoflow.core.tensor import Tensor, wrap
from autoflow.graph.building import as_list
from autoflow.graph.operation import (
    ASSIGN,
    CONSTANT,
    IDENTITY,
    PLACEHOLDER,
    SIZE,
    UPDATED,
    VARIABLE,
    Inlined,
    Operation,
    Port,
    Static,
    in_order,
    needed,
    references,
    substituted,
)
from autoflow.graph.ranks import disagree, ranked

_RUN = Op("run")


@contextlib.contextmanager
def computing_now() -> Iterator[None]:
    """Inside, ops run at once, whatever was recording or intercepting them."""
    state = local.state
    outer, state.recording, state.interceptor = (state.recording, state.interceptor), None, None
    try:
        yield
    finally:
        state.recording, state.interceptor = outer


def _read_by_value(operation: Operation) -> list[Port]:
    op = operation.call.op
    return [] if isinstance(op, Inlined) and not op.reads_values else operation.ports


def _with_role(value: Tensor, declared: Spec) -> Tensor:
    return wrap(strided(value.shape, value.dtype, value._spec.strides, declared.role), value._data)


class Traced(NamedTuple):
    call: Call
    """Takes the feeds and then the variables. Returns the fetches, and then each changed variable's next value."""
    owners: list[list[str]]
    """For each of its program's instructions: the operation that it is part of, and those that only view its result."""


class Schedule:
    """What a run does, whatever the shapes."""

    def __init__(self, feeds: Sequence[Port], fetches: Sequence[Port], targets: Sequence[Operation]) -> None:
        self.feeds, self.fetches, fed = feeds, fetches, set(feeds)
        self.operations = needed(fetches, targets, fed)
        if missing := [repr(op.name) for op in self.operations if op.call.op is PLACEHOLDER]:
            raise ValueError(f"run: the placeholder {' and '.join(missing)} is needed but was not fed: feed() it")
        self.changed = list(dict.fromkeys(variable for op in self.operations for variable in op.written))
        self.variables = list(dict.fromkeys([op for op in self.operations if op.call.op is VARIABLE] + self.changed))

        statics = {
            part.port for op in self.operations for part in references(op.call.params) if isinstance(part, Static)
        }
        self.early = set(
            in_order(
                (port.operation for port in statics - fed),
                lambda operation: (port.operation for port in _read_by_value(operation) if port not in fed),
            )
        )
        """The operations that decide a shape or an axis. They are computed while the plan is made."""
        for operation in self.early:
            if operation.written or operation.call.op is UPDATED:
                raise ValueError(f"run: a shape or an axis depends on {operation.name}, which changes state: feed() it")
            statics.update(_read_by_value(operation))
        decides = [port in statics for port in feeds] + [variable in self.early for variable in self.variables]
        self.decisive = [position for position, flag in enumerate(decides) if flag]
        """Which of the feeds and variables they read. A plan is for one value of each of these."""

    def trace(self, inputs: Sequence[Tensor]) -> Traced:
        """The call for the specs of these feeds and variables."""
        owners: list[list[str]] = []

        def run(*traced: Tensor) -> list[Tensor]:
            tensors = list(traced)
            for position in self.decisive:
                with computing_now():
                    tensors[position] = arrays.copy_of(arrays.peek(inputs[position]))
            fed = {port: _with_role(value, port.spec) for port, value in zip(self.feeds, tensors, strict=False)}
            replay = _Replay(fed, dict(zip(self.variables, tensors[len(fed) :], strict=True)))
            calls = local.state.recording.entries  # type: ignore[union-attr]
            latest: dict[Operation, list[str]] = {}  # the owners of the calls behind each operation's result
            for operation in self.operations:
                with computing_now() if operation in self.early else contextlib.nullcontext():
                    replay.run(operation)
                if len(calls) > len(owners):
                    latest[operation] = [operation.name]
                    owners.extend([latest[operation]] * (len(calls) - len(owners)))
                elif operation.ports and (source := operation.ports[-1].operation) in latest:
                    latest[operation] = latest[source]
                    latest[source].append(operation.name)
            results = [replay.values[port] for port in self.fetches]
            results += [replay.updates[variable].contiguous() for variable in self.changed]
            return [result.to(result.dtype) for result in results]  # a Python number gets memory

        call = trace(_RUN, (), [tensor._spec for tensor in inputs], run)
        assert not call.writes, "a composite overwrites an operand that its `writes` does not name"
        return Traced(call, owners)


class _Replay:
    def __init__(self, fed: Mapping[Port, Tensor], variables: Mapping[Operation, Tensor]) -> None:
        self.values, self.variables = dict(fed), variables
        self.updates: dict[Operation, Tensor] = {}
        """Each changed variable's next value."""

    def _resolved(self, part: Port | Static | Unknown) -> Any:
        if isinstance(part, Unknown):
            return part.function(*substituted(part.arguments, self._resolved))
        if isinstance(part, Port):
            return self.values[part]
        with computing_now():
            return self.values[part.port].tolist()

    def run(self, operation: Operation) -> None:
        try:
            results = as_list(self._results(operation))
        except (RuntimeError, IndexError, ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"run: {operation.name} ({operation.type}) cannot take its inputs: {error}") from None
        for port, result in zip(operation.results, results, strict=True):
            # Promotion counts a 0-d operand for less, so a rank that was unknown may have changed a dtype.
            self.values.setdefault(port, result if ranked(*operation.call.inputs) else result.to(port.spec.dtype))

    def _results(self, operation: Operation) -> Any:
        op, params = operation.call.op, substituted(operation.call.params, self._resolved)
        operands = list(substituted(operation.operands, self._resolved))
        if op is CONSTANT:
            assert operation.value is not None
            return _with_role(operation.value, operation.call.outputs[0])
        if op is VARIABLE:
            return self.variables[operation]
        if op is UPDATED:
            return self.updates[operation.operands[0].operation].clone()
        if op is SIZE or op is IDENTITY:
            return as_operand((*params, *operands)[0], op)
        if op is ASSIGN:
            if disagree(operands[0]._spec, operands[1]._spec):
                raise ValueError(f"the variable is {operands[0]._spec} and cannot hold a {operands[1]._spec}")
            self.updates[operation.written[0]] = operands[1]
            return operands[1]
        if op.offset is not None:
            view = as_operand(operands[0], op)
            return apply_view(op, view.to(view.dtype), params)
        for index, variable in zip(operation.call.writes, operation.written, strict=True):
            operands[index] = self.updates[variable] = self.updates.get(variable, self.variables[variable]).clone()
        if isinstance(op, Inlined):
            assert op.definition is not None
            return op.definition(*(x if x is None else as_operand(x, op) for x in operands), **op.settings(params))
        if op.lower is None and op.definition is None:
            raise ValueError("it comes from to_graph(), and stands for a step that can be inspected but not run")
        return apply(op, operands, params)
