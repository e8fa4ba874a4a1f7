"""A whole backward pass as one call, traced once for each structure of graph."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import remember, results_of
from autoflow.autograd.modes import grad_mode
from autoflow.autograd.node import GraphNode
from autoflow.autograd.walk import Route, restore_saved, saved_holders, saved_specs
from autoflow.compiler.caching import PLAN_WEIGHT, BoundedCache
from autoflow.compiler.execution import Tiered, execute
from autoflow.compiler.tracing import trace
from autoflow.core.op import Call, Op
from autoflow.core.spec import Spec
from autoflow.core.state import State
from autoflow.core.storage import Holder, shifted
from autoflow.core.tensor import Tensor, wrap
from autoflow.hot import hot


class _Loan(NamedTuple):
    """A gradient that is only a view of a seed, as that of a sum is."""

    node: int
    seed: int
    spec: Spec
    offset: int


class _Pass(NamedTuple):
    call: Call
    """A composite whose definition is the walk, so that it can be differentiated in turn."""
    savers: list[int]
    """The nodes whose saved values are the call's first operands. The seeds follow them."""
    reached: list[int]
    """The node that each result is the gradient at."""
    loans: list[_Loan]


_passes: BoundedCache[Hashable, _Pass] = BoundedCache(200_000)


@hot
def _number(
    edges: Sequence[GraphNode | None], nodes: list[GraphNode], numbers: dict[GraphNode, int], key: list[Hashable], /
) -> None:
    """Give the nodes at some edges their numbers, and add these to the key."""
    for edge in edges:
        if edge is None:
            key.append(None)
        elif (number := numbers.get(edge)) is not None:
            key.append(number)
        else:
            numbers[edge] = number = len(nodes)
            nodes.append(edge)
            key.append(number)


class Tape:
    """The nodes behind some roots, numbered, and a key that is equal for graphs of equal structure."""

    __slots__ = ("key", "leaves", "lost", "nodes", "numbers", "roots", "runs_python")

    @hot
    def __init__(self, roots: Sequence[GraphNode], /) -> None:
        self.roots, self.runs_python = roots, False
        self.leaves: dict[GraphNode, Tensor] = {}
        """The leaves that are alive, and still require grad."""
        self.lost: list[GraphNode] = []
        """The others. No gradient is kept for them, but the way to them is checked and freed all the same."""
        nodes: list[Any] = []
        numbers: dict[GraphNode, int] = {}
        key: list[Hashable] = []
        self.nodes, self.numbers, self.key = nodes, numbers, key
        _number(roots, nodes, numbers, key)
        for node in nodes:
            key.append(node.call)
            if node.hooks is not None:
                self.runs_python = True
            if node.edges:
                _number(node.edges, nodes, numbers, key)
            elif (tensor := node.reference()) is not None and tensor._node is node:
                self.leaves[node] = tensor
            else:
                self.lost.append(node)

    @hot
    def run(
        self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode],
        retain: bool, create: bool, own: bool, state: State, /,
    ) -> dict[GraphNode, Tensor]:  # fmt: skip
        """The gradients at the targets, with `create` a history, and with `own` in memory that nothing else uses.

        A seed of None is 1.
        """
        call, savers, reached, loans = self._pass(seeds, targets, own or create)
        nodes, operands = self.nodes, self._restored(savers) if create else []
        holders: list[Holder] = []
        for number in () if create else savers:
            holders += saved_holders(nodes[number])
        for seed in seeds:
            if seed is not None:
                operands.append(seed)
        shared = False
        for operand in operands:
            holders.append(operand._data)
            shared = shared or operand._data.shared
        if reached:
            execute(call, holders, state, shared)
        results = results_of(call, holders)
        if create:
            remember(call, operands, holders, results)
        for number in () if retain else savers:
            nodes[number].saved = None
        gradients: dict[GraphNode, Tensor] = {}
        for number in reached:
            gradients[nodes[number]] = results[len(gradients)]
        for number, index, spec, offset in loans:
            holder = operands[index]._data
            holder.root.aliased = True
            gradients[nodes[number]] = wrap(spec, shifted(holder, offset))
        return gradients

    @hot
    def _pass(self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode], own: bool, /) -> _Pass:
        request: list[Hashable] = [tuple(self.key), len(self.lost), own]
        for target in targets:
            request.append(self.numbers.get(target))
        for seed in seeds:
            request.append(seed if seed is None else seed._spec)
        key = tuple(request)
        return _passes.get(key) or _passes.store(key, self._trace(seeds, targets, own), len(self.key) + PLAN_WEIGHT)

    def _restored(self, savers: Sequence[int]) -> list[Tensor]:
        with grad_mode(True):
            return [tensor for number in savers for tensor in restore_saved(self.nodes[number]).values()]

    def _skeleton(self) -> dict[GraphNode | None, Any]:
        """A copy of each node without its values, which a cached pass may keep."""
        copies: dict[GraphNode | None, Any] = {None: None} | {node: GraphNode(node.call, ()) for node in self.nodes}
        for node in self.nodes:
            copies[node].edges = [copies[edge] for edge in node.edges]
        return copies

    def _trace(self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode], own: bool) -> _Pass:
        copies = self._skeleton()
        roots, ends, lost = (
            [copies[node] for node in nodes if node in copies] for nodes in (self.roots, targets, self.lost)
        )
        route = Route(roots, {*ends, *lost})
        savers = {node: kept for node in route.differentiated if (kept := saved_specs(node))}
        is_given = [seed is not None for seed in seeds]
        numbers = {copies[node]: number for number, node in enumerate(self.nodes)}
        reached: dict[GraphNode, None] = {}
        loans: list[_Loan] = []

        def backward(*operands: Tensor) -> list[Tensor]:
            rest = iter(operands)
            saved = {node: {position: next(rest) for position in specs} for node, specs in savers.items()}
            starts = [
                (root, next(rest) if given else one_for(root)) for root, given in zip(roots, is_given, strict=True)
            ]
            flowed = route.flow(starts, lambda node: saved.get(node, {}))
            lenders = [] if own else [seed._data for _, seed in itertools.compress(starts, is_given)]
            for node in filter(flowed.__contains__, ends):
                spec, holder = flowed[node]._spec, flowed[node]._data
                if holder.root in lenders:
                    loans.append(_Loan(numbers[node], lenders.index(holder.root), spec, holder.offset))
                else:
                    reached[node] = None
            return [laid_out_for(node, flowed[node]) for node in reached]

        specs = [spec for each in savers.values() for spec in each.values()]
        specs += [seed._spec for seed in seeds if seed is not None]
        call = trace(Op("backward", definition=backward), (), specs, backward)
        call.plan = Tiered(call.program, call.program.ports)
        return _Pass(call, [numbers[node] for node in savers], [numbers[node] for node in reached], loans)


def _spec_of(node: GraphNode) -> Spec:
    assert node.call.single is not None
    return node.call.single


def one_for(root: GraphNode) -> Tensor:
    """The seed of a scalar."""
    spec = _spec_of(root)
    return wrap(spec, None).new_ones(spec.shape)


def laid_out_for(node: GraphNode, gradient: Tensor, copy: bool = False) -> Tensor:
    """A gradient in the same order in memory as its tensor, so that the optimizer streams through both."""
    order = _spec_of(node).fresh().order
    return gradient._copy_in_order(order) if copy or not gradient._spec.is_laid_out(order) else gradient
