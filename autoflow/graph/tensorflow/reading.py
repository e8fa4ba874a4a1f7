"""GraphDef in."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from autoflow.graph.building import Builder
from autoflow.graph.operation import CONSTANT, VARIABLE, Operation, Output
from autoflow.graph.tensorflow import schema
from autoflow.graph.tensorflow.nodes import add_node
from autoflow.graph.tensorflow.table import HINTS, OP_TYPES

ROLE = "_autoflow_role"
"""Marks the nodes through which an exported graph keeps variables. TensorFlow passes over such attributes."""

_OLD_PLACEHOLDERS = 21
"""Up to this producer version, a placeholder's empty shape meant any shape."""


def _source(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def _role(node: Any) -> bytes:
    return next((entry.value.s for entry in node.attr if entry.key == ROLE), b"")


def _inputs(node: Any) -> list[str]:
    """A node's inputs, but for the machinery that TensorFlow alone needs for a variable."""
    return list(node.input[_role(node) == b"variable" :]) if node.op == "Identity" else list(node.input)


def _in_order(nodes: Mapping[str, Any], helpers: Collection[str]) -> Iterator[Any]:
    """Each node after its inputs, and otherwise in the order of the file."""
    numbers, listed = {name: number for number, name in enumerate(nodes)}, list(nodes.values())
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for name, node in nodes.items():
        sources = [_source(x) for x in _inputs(node) if not (x.startswith("^") and x[1:] in helpers)]
        for source in sources:
            if source not in nodes:
                raise ValueError(f"{name!r} reads {source!r}, which the file does not have")
        sorter.add(numbers[name], *map(numbers.__getitem__, sources))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the nodes {[listed[number].name for number in error.args[1]]!r:.200} form a cycle") from None
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        number = heapq.heappop(ready)
        yield listed[number]
        sorter.done(number)


def _statistics(nodes: Mapping[str, Any]) -> set[str]:
    """The constants that batch normalisation, fused or spelled out, takes for its mean and its variance."""
    origins: dict[str, Any] = {}
    for node in _in_order(nodes, ()):
        passes = node.op in ("Identity", "Cast", "Reshape", "StopGradient") and node.input
        origins[node.name] = origins[_source(node.input[0])] if passes else node

    def operands(node: Any, *types: str) -> list[Any]:
        return [origins[_source(x)] for x in node.input if not x.startswith("^")] if node.op in types else []

    def is_gain(node: Any) -> bool:
        return any(factor.op == "Rsqrt" for factor in (node, *operands(node, "Mul")))

    found = []
    for node in nodes.values():
        found += operands(node, "FusedBatchNorm", "FusedBatchNormV3")[3:]
        for total in operands(node, "Rsqrt"):
            found += operands(total, "Add", "AddV2")
        for product in operands(node, "Sub")[1:]:
            found += operands(product, "Mul") if any(map(is_gain, operands(product, "Mul"))) else []
    return {node.name for node in found}


class _Import:
    def __init__(self, builder: Builder, message: Any, prefix: str, trainable: bool | Collection[str]) -> None:
        self.builder, self.prefix, self.version = builder, prefix, message.versions.producer
        self.decoder = schema.Decoder()
        self.made: dict[str, Operation] = {}
        self.nodes: dict[str, Any] = {}
        self.helpers: dict[str, Any] = {}
        for node in message.node:
            if node.name in self.nodes or node.name in self.helpers:
                raise ValueError(f"the file has two nodes named {node.name!r}")
            (self.helpers if _role(node) == b"helper" else self.nodes)[node.name] = node
        if unsupported := sorted({node.op for node in self.nodes.values()} - OP_TYPES.keys()):
            functions = [function.signature.name for function in message.library.function]
            library = f", nor is the library of the functions {', '.join(functions)}" if functions else ""
            raise ValueError(
                f"these op types are not supported: {', '.join(unsupported)}{library}. "
                "Freeze the model, without loops, conditionals or function calls"
            )
        self.trainable = trainable if isinstance(trainable, bool) else {_source(x) for x in trainable}
        self.statistics = _statistics(self.nodes) if trainable is True and not self.helpers else set()

    def run(self) -> None:
        for node in _in_order(self.nodes, self.helpers):
            self.made[node.name] = self._add(node)
        for name in () if isinstance(self.trainable, bool) else sorted(self.trainable):
            if name not in self.made or self.made[name].call.op is not VARIABLE:
                raise ValueError(
                    f"{name!r} cannot be trainable: name a floating-point Const of the file, without prefix"
                )

    def _output(self, node: Any, reference: str) -> Output:
        name, _, suffix = reference.partition(":")
        operation = self.made[name]
        if (suffix and not (suffix.isdecimal() and len(suffix) < 10)) or int(suffix or 0) >= operation.num_outputs:
            raise ValueError(f"{node.name!r} reads {reference!r}, but {name!r} has {operation.num_outputs} output(s)")
        return operation.output(int(suffix or 0))

    def _attributes(self, node: Any) -> dict[str, Any]:
        try:
            attributes = {
                entry.key: self.decoder.attribute(entry.value)
                for entry in node.attr
                if not entry.key.startswith("_") and entry.key not in HINTS
            }
        except ValueError as error:
            raise ValueError(f"{node.name!r} ({node.op}): {error}") from None
        if node.op == "Placeholder" and self.version <= _OLD_PLACEHOLDERS and attributes.get("shape") == ((),):
            del attributes["shape"]
        return attributes

    def _add(self, node: Any) -> Operation:
        if not node.name:
            raise ValueError(f"a {node.op} node has no name")
        name, role, references = self.prefix + node.name, _role(node), _inputs(node)
        inputs = [self._output(node, x) for x in references if not x.startswith("^")]
        controls = [self.made[_source(x)] for x in references if x.startswith("^") and x[1:] not in self.helpers]
        if role == b"assign":
            if len(inputs) != 1 or not controls:
                raise ValueError(f"{node.name!r} is marked as an assignment, but lacks its value or its variable")
            operation = self.builder.graph.assign(controls[0].output(), inputs[0], name).op
            operation.control_inputs = tuple(controls[1:])
            return operation
        if role == b"variable" and node.op != "Const":
            node = self.helpers.get(f"{node.name}/initial_value")
            if node is None:
                raise ValueError(f"{name!r} is marked as a variable, but has no initial value")
        operation = add_node(self.builder, node.op, name, inputs, controls, self._attributes(node))
        if operation.call.op is CONSTANT and (role == b"variable" or self._is_weight(node.name, operation.output())):
            operation.call.op, operation.type = VARIABLE, "Variable"
        return operation

    def _is_weight(self, name: str, value: Output) -> bool:
        if self.trainable is True:
            return value.is_floating_point() and value.ndim > 0 and value.numel() > 0 and name not in self.statistics
        return value.is_floating_point() and name in (self.trainable or ())


def import_graph_def(builder: Builder, data: bytes, prefix: str, trainable: bool | Collection[str]) -> None:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"import_graph_def: expected bytes, got {type(data).__name__}: use Path(...).read_bytes()")
    if isinstance(trainable, str):
        raise TypeError(f"import_graph_def: got trainable={trainable!r}: give True, or a list of names")
    try:
        with builder.transaction():
            _Import(builder, schema.parse(bytes(data)), prefix and f"{prefix.removesuffix('/')}/", trainable).run()
    except (ValueError, IndexError) as error:
        raise ValueError(f"import_graph_def: {error}") from None
