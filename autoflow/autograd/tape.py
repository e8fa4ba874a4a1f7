"""A whole backward pass as one call, traced once for each structure of graph."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import remember
from autoflow.autograd.modes import grad_mode
from autoflow.autograd.node import GraphNode
from autoflow.autograd.walk import Route, restore_saved, saved_holders, saved_specs
from autoflow.compiler.caching import PLAN_WEIGHT, BoundedCache
from autoflow.compiler.execution import Tiered, execute
from autoflow.compiler.tracing import trace
from autoflow.core.op import Call, Op
from autoflow.core.spec import Spec
from autoflow.core.state import State
from autoflow.core.storage import Holder
from autoflow.core.tensor import Tensor, wrap
from autoflow.hot import hot

_is_given = functools.partial(operator.is_not, None)
_START = Call(Op("start"), (), (), ())
"""The call of a node whose edges are a tape's roots."""


class _Pass(NamedTuple):
    call: Call
    """A composite whose definition is the walk, so that it can be differentiated in turn."""
    savers: list[int]
    """The nodes whose saved values are the call's first operands. The seeds follow them."""
    reached: list[int]
    """The node that each result is the gradient at."""


_passes: BoundedCache[Hashable, _Pass] = BoundedCache(200_000)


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
        numbers: dict[GraphNode | None, int] = {None: -1}
        key: list[Hashable] = []
        self.nodes, self.numbers, self.key = nodes, numbers, key
        for node in itertools.chain([GraphNode(_START, roots)], nodes):
            key.append(node.call)
            if node.hooks is not None:
                self.runs_python = True
            if edges := node.edges:
                for edge in edges:
                    if edge in numbers:
                        key.append(numbers[edge])
                    else:
                        numbers[edge] = len(nodes)
                        nodes.append(edge)
                        key.append(None)
            elif (tensor := node.reference()) is not None and tensor._node is node:
                self.leaves[node] = tensor
            else:
                self.lost.append(node)

    @hot
    def run(
        self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode], retain: bool, create: bool, state: State, /
    ) -> dict[GraphNode, Tensor]:
        """The gradients at the targets, each in memory of its own, and with `create` a history. A seed of None is 1."""
        key, nodes = self.key + [len(self.lost)], self.nodes
        for target in targets:
            key.append(self.numbers.get(target))
        for seed in seeds:
            key.append(seed if seed is None else seed._spec)
        call, savers, reached = _passes.get(tuple(key)) or _passes.store(
            tuple(key), self._trace(seeds, targets), len(key) + PLAN_WEIGHT
        )
        operands = list(filter(_is_given, seeds))
        holders: list[Holder] = []
        if create:
            operands[:0] = self._restored(savers)
        else:
            holders = self._saved(savers)
        shared = False
        for operand in operands:
            holders.append(operand._data)
            shared = shared or operand._data.shared
        execute(call, holders, state, shared)
        gradients = tuple(map(wrap, call.outputs, holders[len(call.inputs) :]))
        if create:
            remember(call, operands, holders, gradients)
        if not retain:
            for number in savers:
                nodes[number].saved = None
        return dict(zip(map(nodes.__getitem__, reached), gradients))  # noqa: B905

    @hot
    def _saved(self, savers: Sequence[int], /) -> list[Holder]:
        holders: list[Holder] = []
        for number in savers:
            holders += saved_holders(self.nodes[number])
        return holders

    def _restored(self, savers: Sequence[int]) -> list[Tensor]:
        with grad_mode(True):
            return [tensor for number in savers for tensor in restore_saved(self.nodes[number]).values()]

    def _skeleton(self) -> dict[GraphNode | None, Any]:
        """A copy of each node without its values, which a cached pass may keep."""
        copies: dict[GraphNode | None, Any] = {None: None} | {node: GraphNode(node.call, ()) for node in self.nodes}
        for node in self.nodes:
            copies[node].edges = [copies[edge] for edge in node.edges]
        return copies

    def _trace(self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode]) -> _Pass:
        copies = self._skeleton()
        roots, ends, lost = (
            [copies[node] for node in nodes if node in copies] for nodes in (self.roots, targets, self.lost)
        )
        route = Route(roots, {*ends, *lost})
        savers = {node: kept for node in route.differentiated if (kept := saved_specs(node))}
        is_given = [seed is not None for seed in seeds]
        reached: dict[GraphNode, None] = {}

        def backward(*operands: Tensor) -> list[Tensor]:
            rest = iter(operands)
            saved = {node: {position: next(rest) for position in specs} for node, specs in savers.items()}
            starts = [
                (root, next(rest) if given else one_for(root)) for root, given in zip(roots, is_given, strict=True)
            ]
            flowed = route.flow(starts, lambda node: saved.get(node, {}))
            reached.update((node, None) for node in ends if node in flowed)
            return [laid_out_for(node, flowed[node]) for node in reached]

        specs = [spec for each in savers.values() for spec in each.values()]
        specs += [seed._spec for seed in seeds if seed is not None]
        call = trace(Op("backward", definition=backward), (), specs, backward)
        call.plan = Tiered(call.program, call.program.ports)
        numbers = {copies[node]: number for number, node in enumerate(self.nodes)}
        return _Pass(call, [numbers[node] for node in savers], [numbers[node] for node in reached])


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
