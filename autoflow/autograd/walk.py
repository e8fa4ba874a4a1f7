"""The reverse walk. It is written in ops, so it serves tensors, traces and Graphs alike, to any order."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from autoflow.autograd import rules
from autoflow.autograd.modes import grad_mode
from autoflow.autograd.node import PICK, GraphNode, Hook, node_of, pick
from autoflow.core.op import Call, Op
from autoflow.core.spec import Spec
from autoflow.core.state import local
from autoflow.core.storage import Holder
from autoflow.core.tensor import Tensor, wrap
from autoflow.hot import hot

Restore = Callable[[GraphNode], Mapping[int, Tensor]]
"""Gives the tensors that a node saved, by their position among its call's holders."""

ALIAS = Op("alias", gradient=lambda g: g)
"""The op of the node at which an inner walk stops. Its one parent, if it has any, is the history outside."""

PYTHON: Any = object()
"""The `gradient` of an op whose rule is a user's Python. What it saved comes back with its history in any mode."""


class Boxed:
    """A holder with no memory of its own, such as that of a tensor inside `vmap`."""

    shared = failed = False
    offset = 0
    stack: Tensor
    """The tensor that has the values."""

    def tensor(self) -> Tensor:
        raise NotImplementedError


class Inspected(dict[int, Hook]):
    """The hooks of a node that also wants to see what its rule returns."""

    def inspect(self, node: GraphNode, gradients: Sequence[Tensor | None]) -> None:
        raise NotImplementedError


@hot
def tensor_over(spec: Spec, holder: Holder, /) -> Tensor:
    """A new tensor, with no history, over a holder."""
    return holder.tensor() if isinstance(holder, Boxed) else wrap(spec, holder)


def plain_zeros(spec: Spec, shape: Sequence[int] | None = None) -> Tensor:
    """Zeros of a spec's dtype, and by default of its shape, which all the samples of any `vmap` share."""
    return wrap(spec, None).new_zeros(spec.shape if shape is None else shape)


def alias_node(spec: Spec, outer: GraphNode | None) -> GraphNode:
    return GraphNode(_alias_call(spec), () if outer is None else (outer,))


@functools.lru_cache(4096)
def _alias_call(spec: Spec) -> Call:
    """One call for each spec, so that tapes of equal structure have equal keys."""
    return Call(ALIAS, (), (spec,), spec)


def alias(tensor: Tensor) -> Tensor:
    """The same values under a new node, at which a gradient can be taken apart from all other uses of them."""
    result = tensor_over(tensor._spec, tensor._data)
    result._data.root.aliased = True
    result._node = alias_node(tensor._spec, node_of(tensor))
    return result


def _users_first(roots: Iterable[GraphNode], parents: Callable[[GraphNode], Iterable[GraphNode]]) -> list[GraphNode]:
    """The roots and the nodes behind them, each after all that use it."""
    found = list(dict.fromkeys(roots))
    users = dict.fromkeys(found, 0)
    for node in found:
        for parent in parents(node):
            if parent not in users:
                found.append(parent)
            users[parent] = users.get(parent, 0) + 1
    order, ready = [], [node for node in found if not users[node]]
    while ready:
        order.append(ready.pop())
        for parent in parents(order[-1]):
            users[parent] -= 1
            if not users[parent]:
                ready.append(parent)
    return order


class Route:
    """The nodes between some roots and some targets, each after all that use it, and which of their edges matter."""

    def __init__(
        self, roots: Iterable[GraphNode], targets: Collection[GraphNode], *, ends_at_targets: bool = False
    ) -> None:
        self.targets = targets

        def parents(node: GraphNode) -> Iterable[GraphNode]:
            return () if ends_at_targets and node in targets else filter(None, node.edges)

        steps: dict[GraphNode, Sequence[bool]] = {}
        for node in reversed(_users_first(roots, parents)):
            if any(parent in steps for parent in parents(node)):
                steps[node] = [edge in steps for edge in node.edges]
            elif node in targets:
                steps[node] = ()
        self.steps = dict(reversed(steps.items()))

    @property
    def differentiated(self) -> list[GraphNode]:
        """The nodes whose rules run."""
        return [node for node, needed in self.steps.items() if needed]

    def flow(self, seeds: Iterable[tuple[GraphNode, Tensor]], restore: Restore) -> dict[GraphNode, Tensor]:
        """The gradient at each target that one reaches."""
        pending: dict[GraphNode, Tensor] = {}
        several: dict[GraphNode, dict[int, Tensor]] = collections.defaultdict(dict)
        reached = {}
        for node, seed in seeds:
            _accumulate(pending, node, seed)
        for node, needed in self.steps.items():
            call = node.call
            gradient: Any = pending.pop(node, None)
            if node in several:
                gradient = list(map(several.pop(node).get, range(len(call.outputs))))
            if gradient is None:
                continue
            for hook in list(node.hooks.values()) if node.hooks else ():
                gradient = _hooked(hook(gradient), gradient)
            if node in self.targets:
                reached[node] = gradient
            if needed and call.op is PICK:
                _accumulate(several[node.edges[0]], call.params[0], gradient)  # type: ignore[index]
            elif needed:
                results = differentiate(call, gradient, restore(node), needed)
                if isinstance(node.hooks, Inspected):
                    node.hooks.inspect(node, results)
                for edge, result in zip(node.edges, results, strict=False):
                    if result is not None:
                        _accumulate(pending, edge, result)
        return reached


def differentiate(
    call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    """The gradient of each operand that needs one, in that operand's shape and dtype."""
    if isinstance(call.op, rules.Custom):
        results = call.op.differentiate(call, gradient, saved, needed)
    else:
        results = (rules.run_rules if call.op.gradient else differentiate_definition)(call, gradient, saved, needed)
    return [
        _fitted(result, spec) if wanted and result is not None and spec is not None else None
        for spec, result, wanted in zip(call.inputs, results, needed, strict=False)
    ]


def _accumulate(totals: dict[Any, Tensor], key: object, gradient: Tensor) -> None:
    totals[key] = totals[key] + gradient if key in totals else gradient


def _fitted(gradient: Tensor, spec: Spec) -> Tensor:
    """Undo broadcasting and promotion."""
    if gradient.shape != spec.shape:
        gradient = gradient.sum_to_size(spec.shape)
    return gradient if gradient.dtype is spec.dtype else gradient.to(spec.dtype)


def _hooked(result: Tensor | None, gradient: Tensor) -> Tensor:
    if result is None:
        return gradient
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (gradient.shape, gradient.dtype):
        raise RuntimeError(
            f"backward: a hook turned a {gradient._spec} gradient into {result!r}: keep its shape and dtype"
        )
    return result


def differentiate_definition(
    call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    """Run a composite again with history, and walk that. A plan drops or shares the repeated work."""
    assert call.op.definition is not None
    operands: list[Tensor | None] = [saved.get(i) for i in range(len(call.inputs))]
    entries: dict[int, GraphNode] = {}
    for i, operand in enumerate(operands):
        if operand is not None and needed[i]:
            operands[i] = operand = alias(operand)
            entries[i] = operand._node
    with grad_mode(True):
        results = call.op.definition(*operands, **call.op.settings(call.params))
    pairs = [(results, gradient)] if call.single else zip(results, gradient, strict=True)
    seeds = [(result._node, seed) for result, seed in pairs if seed is not None and result._node is not None]
    reached = Route((node for node, _ in seeds), set(entries.values()), ends_at_targets=True).flow(seeds, restore_saved)
    return [reached.get(entries[i]) if i in entries else None for i in range(len(operands))]


def saved_specs(node: GraphNode) -> dict[int, Spec]:
    specs = node.call.inputs + node.call.outputs
    return {i: specs[i] for i in rules.saved_positions(node.call, node.edges)}  # type: ignore[misc]


@hot
def saved_holders(node: GraphNode, /) -> list[Holder]:
    """The memory that a node saved, as it was then."""
    call = node.call
    if node.saved is None:
        raise RuntimeError(
            f"backward: an earlier pass freed the values that {call.op} saved: give that pass retain_graph=True"
        )
    holders: list[Holder] = []
    for holder, version in node.saved:
        if holder.version != version:
            position, spec = list(saved_specs(node).items())[len(holders)]
            role = "result" if position >= len(call.inputs) else "operand"
            raise RuntimeError(
                f"backward: {call.op}'s saved {tuple(spec.shape)} {role} was overwritten "
                f"(version {version}, now {holder.version}). Clone it before writing."
            )
        holders.append(holder.root.as_saved(holder.offset) if holder.shared else holder)
    return holders


@hot
def restore_saved(node: GraphNode, /) -> dict[int, Tensor]:
    """A node's saved tensors, with their own history if the walk is itself being differentiated."""
    holders, call, edges = saved_holders(node), node.call, node.edges
    specs: Sequence[Any] = call.inputs + call.outputs
    has_history = local.state.grad_enabled or call.op.gradient is PYTHON
    tensors: dict[int, Tensor] = {}
    for i in rules.saved_positions(call, edges) if holders else ():
        tensor = tensor_over(specs[i], holders[len(tensors)])
        tensors[i] = tensor
        if has_history and i < len(edges):
            tensor._node = edges[i]
        elif has_history and tensor._spec.dtype.is_floating_point:
            tensor._node = node if call.single else pick(node, i - len(edges))
    return tensors
