"""Graphs made from something else: another Graph's frozen state, or a tensor's history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from autoflow.autograd.node import PICK, GraphNode
from autoflow.autograd.walk import Route, saved_specs
from autoflow.core.sizes import Unknown
from autoflow.core.spec import Role, Spec
from autoflow.core.tensor import Tensor, wrap
from autoflow.graph.building import as_argument
from autoflow.graph.graph import Graph
from autoflow.graph.operation import (
    ASSIGN,
    CONSTANT,
    IDENTITY,
    PLACEHOLDER,
    UPDATED,
    VARIABLE,
    Operation,
    Output,
    Port,
    Static,
    needed,
    substituted,
)


def frozen(original: Graph, values: Mapping[Operation, Tensor], outputs: Sequence[Port] | None) -> Graph:
    """A copy whose variables are constants and are never updated. Only generators still change."""
    graph, copies = Graph(), dict[Operation, Operation]()
    builder = graph._builder
    with original._builder.lock:
        operations = list(original._builder.operations.values()) if outputs is None else needed(outputs)
        generators = original._builder.generators()

    def moved(part: Port | Static | Unknown) -> Any:
        if isinstance(part, Unknown):
            return Unknown(graph, part.function, substituted(part.arguments, moved), like=part)
        return Port(copies[part.operation], part.number) if isinstance(part, Port) else Static(moved(part.port))

    for old in operations:
        call, op, operands, kind = old.call, old.call.op, old.operands, old.type
        if op is ASSIGN or op is UPDATED:
            op, operands, kind = IDENTITY, operands[-1:], "Identity"
        elif op is VARIABLE and old not in generators:
            op, kind = CONSTANT, "Const"
        elif not generators.issuperset(old.written):
            continue
        arguments = list(map(as_argument, substituted(operands, moved)))
        after = [copies[other] for other in old.control_inputs if other in copies]
        params = substituted(call.params, moved)
        new = copies[old] = builder.create(op, arguments, params, call.single or call.outputs, old.name, after, kind)
        new.call.writes, new.attributes, new.value = call.writes, old.attributes, values.get(old, old.value)
        new.passes_gradient = old.passes_gradient or op is not call.op
    generators &= copies.keys()
    builder.lifted = {tensor: copies[old] for tensor, old in original._builder.lifted.items() if old in generators}
    return graph


def to_graph(self: GraphNode) -> Graph:
    """The recorded computation as a Graph, to inspect or draw. Its last operation is this node's.

    A leaf becomes a variable. Any other operand becomes a constant if the node saved it, and otherwise a placeholder.
    """
    graph = Graph()
    builder = graph._builder
    made: dict[GraphNode, Any] = {}

    def source(op: Any, spec: Spec, value: Tensor | None) -> Any:
        if value is None:
            declared = Spec(spec.shape, spec.dtype, spec.strides, max(spec.role, Role.WEAK))
            return builder.create(PLACEHOLDER, (), (), declared).output()
        return value if spec.role == Role.NUMBER else builder.with_value(op, value).output()

    for node in reversed(Route([self], _Everything()).steps):
        call = node.call
        if not node.edges:
            assert call.single is not None
            made[node] = source(VARIABLE, call.single, node.reference())
        elif call.op is PICK:
            made[node] = made[node.edges[0]].output(call.params[0])  # type: ignore[index]
        else:
            saved = _saved_values(node)
            operands = [
                made[edge] if edge else spec and source(CONSTANT, spec, saved.get(position))
                for position, (edge, spec) in enumerate(zip(node.edges, call.inputs, strict=True))
            ]
            operation = builder.create(call.op, operands, call.params, call.single or call.outputs)
            made[node] = Output.of(Port(operation, 0)) if call.single else operation
    return graph


class _Everything(frozenset[GraphNode]):
    def __contains__(self, _: object) -> bool:
        return True


def _saved_values(node: GraphNode) -> dict[int, Tensor]:
    """What a node saved, unless that has been freed or overwritten."""
    if not node.saved:
        return {}
    entries = zip(saved_specs(node).items(), node.saved, strict=True)
    return {i: wrap(spec, holder) for (i, spec), (holder, version) in entries if holder.version == version}
