"""Add the operations that compute gradients, by autograd's own reverse walk."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from autoflow.autograd.dispatch import as_operand
from autoflow.autograd.modes import enable_grad
from autoflow.autograd.node import LEAF, GraphNode, pick
from autoflow.autograd.walk import Route
from autoflow.core.op import Call
from autoflow.core.sizes import differ
from autoflow.core.tensor import Tensor
from autoflow.graph.building import IDENTITY, Builder
from autoflow.graph.operation import Operation, Output, Port


def _ancestors(ports: Iterable[Port]) -> tuple[list[Operation], set[Port]]:
    """The operations that some ports depend on, each after its own inputs, and every port on the way."""
    used, ordered = set(ports), {}
    waiting = [(port.operation, False) for port in ports]
    while waiting:
        operation, expanded = waiting.pop()
        if expanded:
            ordered[operation] = True
        elif operation not in ordered:
            used.update(operation.ports)
            waiting += [(operation, True), *((port.operation, False) for port in operation.ports)]
    return list(ordered), used


class _History:
    """Autograd nodes for the ports through which a gradient can flow back to some sources."""

    def __init__(self, operations: Sequence[Operation], sources: Sequence[Port]) -> None:
        self.nodes = {port: GraphNode(Call(LEAF, (), (), port.spec), ()) for port in sources}
        self.operations: dict[GraphNode, Operation] = {}
        for operation in operations:
            edges = [self.nodes.get(operand) if isinstance(operand, Port) else None for operand in operation.operands]
            if operation.passes_gradient and any(edges):
                maker = GraphNode(operation.call, edges)
                self.operations[maker] = operation
                for number, spec in enumerate(operation.call.outputs):
                    if spec.dtype.is_floating_point:
                        self.nodes[Port(operation, number)] = maker if operation.call.single else pick(maker, number)

    def restore(self, node: GraphNode) -> Mapping[int, Tensor]:
        operation = self.operations[node]
        values = [*operation.operands, *(Port(operation, number) for number in range(operation.num_outputs))]
        return {
            position: Output.of(value) if isinstance(value, Port) else as_operand(value, operation.name)
            for position, value in enumerate(values)
            if value is not None
        }


def _seed(builder: Builder, y: Output, given: Tensor | None) -> Tensor:
    seed = builder.lift(as_operand(1.0 if given is None else given, "add_gradients").to(y.dtype), "add_gradients")
    if seed.ndim and differ(seed.shape, y.shape):
        raise ValueError(f"add_gradients: a dx of {seed.shape} cannot seed {y.name} of {y.shape}: match its shape")
    return seed.expand(y.shape)


def add_gradients(
    builder: Builder, ys: Sequence[Output], xs: Sequence[Output], seeds: Sequence[Tensor | None]
) -> list[Output]:
    ends, sources = [builder.port_of(y) for y in ys], [builder.port_of(x) for x in xs]
    operations, used = _ancestors(ends)
    for port in sources:
        if port not in used:
            raise ValueError(f"add_gradients: no y depends on {port.name}: leave it out of x")
        if not port.spec.dtype.is_floating_point:
            raise ValueError(
                f"add_gradients: {port.name} is {port.spec.dtype}: only floating-point values have gradients"
            )
    history = _History(operations, sources)
    with enable_grad():
        starts = [
            (history.nodes[port], _seed(builder, y, seed))
            for port, y, seed in zip(ends, ys, seeds, strict=True)
            if port in history.nodes
        ]
        route = Route((node for node, _ in starts), {history.nodes[port] for port in sources})
        reached = route.flow(starts, history.restore)
        gradients = [
            reached[node] if (node := history.nodes[port]) in reached else x.new_zeros(x.shape)
            for port, x in zip(sources, xs, strict=True)
        ]
        return [builder.create(IDENTITY, [builder.lift(g, "add_gradients")], (), g._spec).output() for g in gradients]
