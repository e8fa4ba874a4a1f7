"""Write each of a Graph's operations as nodes, under its own name."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.graph.building import Builder, as_argument, as_list
from autoflow.graph.gradients import BACKWARD
from autoflow.graph.operation import (
    ASSIGN,
    CONSTANT,
    PLACEHOLDER,
    SIZE,
    UPDATED,
    VARIABLE,
    Operation,
    Port,
    substituted,
)
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow.export.translations import TRANSLATIONS, unbroadcast
from autoflow.graph.tensorflow.export.twins import TWINS
from autoflow.graph.tensorflow.export.writer import Unmapped, Value, Writer
from autoflow.graph.tensorflow.folding import value_of
from autoflow.graph.tensorflow.reading import ROLE
from autoflow.graph.tensorflow.schema import Sizes

_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*")
_MOST_BYTES = (1 << 31) - 1
"""Protocol buffers cannot be larger."""


def _sizes(port: Port) -> Sizes:
    return Sizes(tuple(port.spec.shape) if ranked(port.spec) else None)


def _without_unused(operations: Sequence[Operation], ports: Sequence[Port]) -> list[Operation]:
    wanted = {port.operation for port in ports}
    for operation in reversed(operations):
        if operation in wanted:
            wanted.update(port.operation for port in operation.dependencies)
    return [operation for operation in operations if operation in wanted]


class _Export:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.writer = builder, Writer(builder.operations)
        self.generators = builder.generators()
        self.changed = {variable for operation in builder.operations.values() for variable in operation.written}
        self.handles: dict[Operation, str] = {}
        self.stored: dict[tuple[Operation, Operation], Value] = {}
        """The value that an operation gives a variable."""

    def add(self, operation: Operation) -> None:
        """Write the nodes for an operation. The last has its name, and its outputs in their order."""
        writer, name, op, count = self.writer, operation.name, operation.call.op, len(self.writer.message.node)
        writer.scope, results = name, operation.results
        controls = [f"^{other.name}" for other in operation.control_inputs]
        values: list[Any] = [Value(port.name.removesuffix(":0"), port.spec.dtype) for port in results]
        if operation in self.generators:
            return
        if operation.attributes is not None:
            inputs = [writer.value(port).name for port in operation.ports if port.operation not in self.generators]
            writer.write(operation.type, name, inputs + controls, operation.attributes)
        elif op is PLACEHOLDER:
            writer.write("Placeholder", name, controls, {"dtype": results[0].spec.dtype, "shape": _sizes(results[0])})
        elif op is VARIABLE:
            self._variable(operation, controls)
        elif op is ASSIGN:
            self._assign(name, operation.written[0], writer.value(operation.operands[1]), controls)
        else:
            translated = self._translated(operation)
            updated = [variable for variable in operation.written if variable not in self.generators]
            for variable, value in zip(updated, translated[len(results) :], strict=True):
                self.stored[operation, variable] = Value(writer.fresh_name("Assign"), value.dtype)
                self._assign(self.stored[operation, variable].name, variable, value, [])
                controls.append(f"^{self.stored[operation, variable].name}")
            plain = [value for value in translated[: len(results)] if isinstance(value, Value)]
            self._finish(name, plain, controls, is_fresh=len(writer.message.node) > count)
            values = [new if isinstance(old, Value) else old for new, old in zip(values, translated, strict=False)]
        writer.values.update(zip(results, values, strict=True))

    def _finish(self, name: str, values: Sequence[Value], controls: list[str], *, is_fresh: bool) -> None:
        """Name the results: by renaming the node that was just written, if it holds them, or else by one more."""
        last, types = is_fresh and self.writer.message.node[-1], tuple(value.dtype for value in values)
        if last and [value.name for value in values] == [last.name]:
            last.name = name
            last.input.extend(controls)
        elif len(values) == 1:
            self.writer.write("Identity", name, [values[0].name, *controls], {"T": types[0]})
        else:
            inputs = [value.name for value in values] + controls
            self.writer.write("IdentityN" if values else "NoOp", name, inputs, {"T": types} if values else {})

    def _helper(self, type: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = self.writer.fresh_name(name or type)
        self.writer.write(type, name, inputs, {**attributes, ROLE: "helper"})
        return name

    def _variable(self, variable: Operation, controls: list[str]) -> None:
        """A variable reads as its initial value until it is assigned, so TensorFlow needs no step to initialise it."""
        name, dtype = variable.name, variable.call.outputs[0].dtype
        if variable not in self.changed:
            self.writer.write("Const", name, controls, {"dtype": dtype, "value": variable.value, ROLE: "variable"})
            return
        initial = self._helper("Const", name="initial_value", dtype=dtype, value=variable.value)
        if initial != f"{name}/initial_value":
            raise ValueError(f"the name {name}/initial_value is needed for that variable: rename the operation")
        handle = self._helper("VarHandleOp", dtype=dtype, shape=_sizes(Port(variable, 0)), shared_name=name)
        assigned = self._helper("VarIsInitializedOp", handle)
        choice = self._helper("Switch", initial, assigned, T=dtype)
        once_assigned = self._helper("Identity", f"{choice}:1", T=dtype)
        read = self._helper("ReadVariableOp", handle, f"^{once_assigned}", dtype=dtype)
        merged = self._helper("Merge", choice, read, T=dtype, N=2)
        self.writer.write("Identity", name, [merged, *controls], {"T": dtype, ROLE: "variable"})
        self.handles[variable] = handle

    def _assign(self, name: str, variable: Operation, value: Value, controls: list[str]) -> None:
        after_read = f"^{variable.name}"
        store = self._helper("AssignVariableOp", self.handles[variable], value.name, after_read, dtype=value.dtype)
        inputs = [value.name, after_read, f"^{store}", *controls]
        self.writer.write("Identity", name, inputs, {"T": value.dtype, ROLE: "assign"})

    def _translated(self, operation: Operation) -> list[Any]:
        """An operation's results, and then the next value of each variable that it changes."""
        writer, op = self.writer, operation.call.op
        if op is CONSTANT:
            return [writer.constant(operation.value)]
        if op is UPDATED:
            return [self.stored[operation.control_inputs[0], operation.operands[0].operation]]
        if op is SIZE:
            return [writer.cast(operation.call.params[0], operation.call.outputs[0].dtype)]
        settings = op.settings(substituted(operation.call.params, value_of))
        translation = TRANSLATIONS.get(op.name)
        result = translation(writer, operation, *operation.operands, **settings) if translation else NotImplemented
        if result is not NotImplemented:
            return list(result) if operation.num_outputs > 1 else [result]
        definition = op.definition or TWINS.get(op.name)
        if definition is None:
            raise Unmapped(op.name)
        values = self._expanded(operation, definition, settings)
        if op is BACKWARD:  # without a rank, the walk could not undo broadcasting
            sources = [x for x, is_needed in zip(operation.operands, settings["needed"], strict=False) if is_needed]
            values = [
                value if ranked(x.spec) else unbroadcast(writer, value, writer.node("Shape", x))
                for value, x in zip(values, sources, strict=True)
            ]
        return values

    def _expanded(self, operation: Operation, definition: Callable[..., Any], settings: dict[str, Any]) -> list[Any]:
        builder, op = self.builder, operation.call.op
        with builder.sketch():
            count, arguments = len(builder.operations), list(map(as_argument, operation.operands))
            results = as_list(definition(*arguments, **settings))[: operation.num_outputs]
            written = zip(operation.call.writes, operation.written, strict=True)
            results += [arguments[position] for position, variable in written if variable not in self.generators]
            ports = [builder.port_of(builder.as_output(result, op)) for result in results]
            for part in _without_unused(builder.since(count), ports):
                self.writer.values.update(zip(part.results, self._translated(part), strict=False))
            values = list(map(self.writer.value, ports))
        specs = [*operation.call.outputs, *(port.spec for port in ports[operation.num_outputs :])]
        return [self.writer.cast(value, spec.dtype) for value, spec in zip(values, specs, strict=True)]


def to_graph_def(builder: Builder) -> bytes:
    with builder.lock:
        export, refused = _Export(builder), dict[str, str]()
        for operation in list(builder.operations.values()):
            if not _NAME.fullmatch(operation.name):
                raise ValueError(
                    f"to_graph_def: TensorFlow refuses the name {operation.name!r}: use letters, digits and _./-"
                )
            try:
                export.add(operation)
            except (Unmapped, ValueError) as error:
                refused.setdefault(str(error), operation.name)
                if not isinstance(error, Unmapped):
                    break
                export.writer.values.update({port: Value(port.name, port.spec.dtype) for port in operation.results})
    if refused:
        listed = "; ".join(f"{what} (in {name!r})" for what, name in refused.items())
        raise ValueError(f"to_graph_def: there is no mapping to TensorFlow for: {listed}")
    if export.writer.message.ByteSize() > _MOST_BYTES:
        raise ValueError(
            f"to_graph_def: a GraphDef holds at most {_MOST_BYTES:,} bytes: save the weights in a checkpoint"
        )
    return export.writer.message.SerializeToString()
