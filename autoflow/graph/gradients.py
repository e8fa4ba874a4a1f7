"""Add the operations that compute gradients, by autograd's own reverse walk.

A primitive's rule adds its ops at once. A composite's gradient, or one that lacks a rank, is one operation, which
takes that step of the walk when the graph runs and every size is known.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from autoflow.autograd import rules
from autoflow.autograd.dispatch import as_operand
from autoflow.autograd.modes import enable_grad
from autoflow.autograd.node import LEAF, GraphNode, pick
from autoflow.autograd.walk import Route
from autoflow.core.op import Call, Op
from autoflow.core.sizes import differ
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.graph.building import Builder, as_argument, as_list
from autoflow.graph.operation import IDENTITY, Inlined, Operation, Output, Port, in_order
from autoflow.graph.ranks import ranked


def _leaf(spec: Spec) -> GraphNode:
    return GraphNode(Call(LEAF, (), (), spec), ())


def _backward(*tensors: Any, op: Op, params: tuple[Any, ...], needed: tuple[bool, ...], single: bool) -> list[Tensor]:
    """Given an op's operands, its results and their gradients: the gradient of each operand that needs one."""
    operands, rest = tensors[: len(needed)], tensors[len(needed) :]
    results, seeds = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    wanted = [operand for operand, is_needed in zip(operands, needed, strict=True) if is_needed]
    if op.gradient is None and isinstance(results[0], Output):
        found = _through_sketch(results[0].op.graph._builder, op, params, operands, needed, seeds)
    else:
        specs = [result._spec for result in results]
        call = Call(op, params, [x if x is None else x._spec for x in operands], specs[0] if single else specs)
        leaves = [_leaf(x._spec) if is_needed else None for x, is_needed in zip(operands, needed, strict=True)]
        maker = GraphNode(call, leaves)
        starts = [(maker if single else pick(maker, i), seed) for i, seed in enumerate(seeds) if seed is not None]
        saved = {position: x for position, x in enumerate((*operands, *results)) if x is not None}
        reached = Route((node for node, _ in starts), set(filter(None, leaves))).flow(starts, lambda _: saved)
        found = [reached.get(leaf) for leaf in leaves if leaf]
    return [x.new_zeros(x.shape) if g is None else g for x, g in zip(wanted, found, strict=True)]


def _through_sketch(
    builder: Builder, op: Op, params: tuple[Any, ...], operands: Sequence[Any], needed: Sequence[bool],
    seeds: Sequence[Tensor | None],
) -> list[Tensor | None]:  # fmt: skip
    """Differentiate a composite's definition on Outputs, as an exporter must."""
    assert op.definition is not None
    aliases = [_named(builder, x) if is_needed else x for x, is_needed in zip(operands, needed, strict=True)]
    sources = [builder.port_of(alias) for alias, is_needed in zip(aliases, needed, strict=True) if is_needed]
    pairs = zip(as_list(op.definition(*aliases, **op.settings(params))), seeds, strict=True)
    return _flow([(builder.port_of(builder.as_output(y, op)), seed) for y, seed in pairs if seed is not None], sources)


BACKWARD = Inlined("backward", _backward)
BROADCAST = Inlined("broadcast_like", lambda value, model: value.expand(model.shape))


def _defer(g: Any, operation: Operation, needed: Sequence[bool]) -> list[Tensor | None]:
    call, builder = operation.call, operation.graph._builder
    seeds = [x if x is None else builder.as_output(x, "add_gradients") for x in ([g] if call.single else g)]
    operands = [*map(as_argument, (*operation.operands, *operation.results)), *seeds]
    params = (call.op, call.params, tuple(needed), call.single is not None)
    specs: list[Any] = [spec for spec, is_needed in zip(call.inputs, needed, strict=True) if is_needed]
    gradients = iter(builder.create(BACKWARD, operands, params, specs, kind=f"{operation.type}Grad").results)
    return [Output.of(next(gradients)) if is_needed else None for is_needed in needed]


_DEFERRED = Op("deferred", lambda *, operation: None, gradient=_defer)


def _differentiable_operands(operation: Operation) -> list[Any]:
    """An operation's operands, with None for those that a deferred gradient has only for their shapes."""
    if operation.call.op is not BACKWARD:
        return list(operation.operands)
    op, params, needed, _ = operation.call.params
    specs: Any = operation.call.inputs
    first_seed = (len(specs) + len(needed)) // 2
    read = rules.saved_positions(Call(op, params, specs[: len(needed)], specs[len(needed) : first_seed]), needed)
    return [x if position in read or position >= first_seed else None for position, x in enumerate(operation.operands)]


def _upstream(ends: Sequence[Port], sources: Sequence[Port]) -> list[Operation]:
    """The operations that the ends depend on, but for those too early to depend on a source."""
    first = min(port.operation.serial for port in sources)
    return in_order(
        (port.operation for port in ends),
        lambda operation: (port.operation for port in operation.ports if port.operation.serial >= first),
    )


def _flow(starts: Sequence[tuple[Port, Tensor]], sources: Sequence[Port]) -> list[Tensor | None]:
    """The gradient that reaches each source from seeds at some ports."""
    nodes = {port: _leaf(port.spec) for port in sources}
    makers: dict[GraphNode, Operation] = {}
    for operation in _upstream([port for port, _ in starts], sources):
        call = operation.call
        edges = [nodes.get(x) if isinstance(x, Port) else None for x in _differentiable_operands(operation)]
        if operation.passes_gradient and any(edges):
            if call.op.definition is not None or not (call.op is IDENTITY or ranked(*call.inputs, *call.outputs)):
                call = Call(_DEFERRED, (operation,), call.inputs, call.single or call.outputs)
            maker = GraphNode(call, edges)
            makers[maker] = operation
            for port in operation.results:
                if port.spec.dtype.is_floating_point:
                    nodes[port] = maker if call.single else pick(maker, port.number)

    def restore(node: GraphNode) -> Mapping[int, Tensor]:
        values = (*makers[node].operands, *makers[node].results)
        return {position: as_argument(value) for position, value in enumerate(values) if value is not None}

    seeded = [(nodes[port], seed) for port, seed in starts if port in nodes]
    reached = Route((node for node, _ in seeded), {nodes[port] for port in sources}).flow(seeded, restore)
    return [reached.get(nodes[port]) for port in sources]


def _named(builder: Builder, value: Tensor) -> Output:
    return builder.create(IDENTITY, [builder.lift(value, "add_gradients")], (), value._spec).output()


def _filling(builder: Builder, value: Any, model: Output) -> Tensor:
    """A number, or a value of the same shape, in the shape and dtype of an Output."""
    seed = builder.as_output(as_operand(value, "add_gradients").to(model.dtype), "add_gradients")
    if not ranked(seed._spec, model._spec):
        return builder.create(BROADCAST, (seed, model.detach()), (), model._spec).output()
    if seed.ndim and differ(seed.shape, model.shape):
        raise ValueError(
            f"add_gradients: a dx of {tuple(seed.shape)} cannot seed {model.name} of {tuple(model.shape)}: "
            "match its shape"
        )
    return seed.expand(model.shape)


def add_gradients(
    builder: Builder, ys: Sequence[Output], xs: Sequence[Output], seeds: Sequence[Tensor | None]
) -> list[Output]:
    ends, sources = [builder.port_of(y) for y in ys], [builder.port_of(x) for x in xs]
    if not sources:
        return []
    used = {*ends, *(port for operation in _upstream(ends, sources) for port in operation.ports)}
    for port in sources:
        if port not in used:
            raise ValueError(f"add_gradients: no y depends on {port.name}: leave it out of x")
    for port in (*sources, *ends):
        if not port.spec.dtype.is_floating_point:
            raise ValueError(
                f"add_gradients: {port.name} is {port.spec.dtype}: only floating-point values have gradients"
            )
    with enable_grad():
        starts = [_filling(builder, 1.0 if seed is None else seed, y) for y, seed in zip(ys, seeds, strict=True)]
        gradients = _flow(list(zip(ends, starts, strict=True)), sources)
        return [
            _named(builder, _filling(builder, 0.0, x) if g is None else g) for x, g in zip(xs, gradients, strict=True)
        ]
