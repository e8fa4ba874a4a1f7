"""Adding an operation by TensorFlow's type and attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from autoflow.graph.building import Builder
from autoflow.graph.operation import Operation, Output


class OperationBuilder:
    """Collects one operation's inputs and attributes. Its methods chain, and `build` adds it to the graph."""

    def __init__(self, builder: Builder, type: str, name: str) -> None:
        from autoflow.graph.tensorflow import OP_TYPES

        builder.require_open("op_builder")
        if type not in OP_TYPES:
            raise ValueError(
                f"op_builder: the op type {type!r} is not supported: docs/graphdef.md lists those that are"
            )
        self._builder, self._type, self._name = builder, type, name
        self._inputs: list[Output] = []
        self._controls: list[Operation] = []
        self._attributes: dict[str, Any] = {}
        self._built = False

    def _require_unbuilt(self, op: str) -> None:
        self._builder.require_open(op)
        if self._built:
            raise ValueError(f"{op}: {self._name!r} has been built: call op_builder() for another operation")

    def add_input(self, input: Output) -> Self:
        """Give the next input."""
        return self.add_input_list([input])

    def add_input_list(self, inputs: Sequence[Output]) -> Self:
        """Give the next input, which is a list, as AddN's is."""
        self._require_unbuilt("add_input")
        if not isinstance(inputs, list | tuple) or not all(isinstance(x, Output) for x in inputs):
            raise TypeError("add_input: an input is one Output, and a list of inputs a list of them: see constant()")
        self._inputs += [Output.of(self._builder.port_of(x)) for x in inputs]
        return self

    def add_control_input(self, control: Operation | Output) -> Self:
        """Have an operation run whenever this one does."""
        self._require_unbuilt("add_control_input")
        operation = control.op if isinstance(control, Output) else control
        if not isinstance(operation, Operation) or not self._builder.has(operation):
            raise ValueError(f"add_control_input: {control!r} is not an operation of this graph")
        self._controls.append(operation)
        return self

    def set_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. Those that the inputs imply, such as `T` and `N`, may be left out."""
        self._require_unbuilt("set_attr")
        self._attributes[name] = value
        return self

    def build(self) -> Operation:
        """Check the operation, add it, and return it."""
        from autoflow.graph.tensorflow.nodes import add_node

        self._require_unbuilt("build")
        operation = add_node(self._builder, self._type, self._name, self._inputs, self._controls, self._attributes)
        self._built = True
        return operation
