"""A whole backward pass as one call, traced once for each structure of graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from autoflow.autograd.node import GraphNode
from autoflow.autograd.walk import Route, saved_holders, saved_specs
from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import Tiered, execute
from autoflow.compiler.tracing import trace
from autoflow.core.op import Call, Op
from autoflow.core.spec import Spec
from autoflow.core.state import State
from autoflow.core.storage import Holder
from autoflow.core.tensor import Tensor, wrap

_BACKWARD = Op("backward")


class _Pass(NamedTuple):
    call: Call
    savers: list[int]
    """The nodes whose saved values are the call's first operands. The seeds follow them."""
    reached: list[int]
    """The node that each result is the gradient at."""


_passes: BoundedCache[Hashable, _Pass] = BoundedCache(200_000)


class Tape:
    """The nodes behind some roots, numbered, and a key that is equal for graphs of equal structure."""

    __slots__ = ("key", "leaves", "lost", "nodes", "numbers", "roots", "runs_python")

    def __init__(self, roots: Sequence[GraphNode]) -> None:
        nodes = list(dict.fromkeys(roots))
        numbers: dict[GraphNode | None, int] = {None: -1}
        numbers.update(zip(nodes, range(len(nodes))))  # noqa: B905
        key: list[Hashable] = [numbers[root] for root in roots]
        self.leaves: dict[GraphNode, Tensor] = {}
        """The leaves that are alive, and still require grad."""
        self.lost: list[GraphNode] = []
        """The others. No gradient is kept for them, but the way to them is checked and freed all the same."""
        self.runs_python = False
        for node in nodes:
            key.append(node.call)
            if node.hooks is not None:
                self.runs_python = True
            if node.edges:
                for edge in node.edges:
                    if edge not in numbers:
                        numbers[edge] = len(nodes)
                        nodes.append(edge)  # type: ignore[arg-type]
                    key.append(numbers[edge])
            elif (tensor := node.reference()) is not None and tensor._node is node:
                self.leaves[node] = tensor
            else:
                self.lost.append(node)
        self.roots, self.nodes, self.numbers, self.key = roots, nodes, numbers, key

    def run(
        self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode], retain: bool, state: State
    ) -> dict[GraphNode, Tensor]:
        """The gradients at the targets, each in memory of its own. A seed of None is 1."""
        given = [seed for seed in seeds if seed is not None]
        key = (
            *self.key,
            *[seed if seed is None else seed._spec for seed in seeds],
            len(self.lost),
            *map(self.numbers.get, targets),
        )
        call, savers, reached = _passes.get(key) or _passes.store(key, self._trace(seeds, targets), len(key))
        nodes = self.nodes
        holders: list[Holder] = []
        for number in savers:
            holders += saved_holders(nodes[number])
        holders += [seed._data for seed in given]
        execute(call, holders, state, any(seed._data.shared for seed in given) if given else False)
        if not retain:
            for number in savers:
                nodes[number].saved = None
        return dict(zip(map(nodes.__getitem__, reached), map(wrap, call.outputs, holders[len(call.inputs) :])))  # noqa: B905

    def _trace(self, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode]) -> _Pass:
        route = Route(self.roots, {*targets, *self.lost})
        savers = {node: specs for node in route.differentiated if (specs := saved_specs(node))}
        reached: list[GraphNode] = []

        def backward(*operands: Tensor) -> list[Tensor]:
            rest = iter(operands)
            saved = {node: {position: next(rest) for position in specs} for node, specs in savers.items()}
            starts = [
                (root, one_for(root) if seed is None else next(rest))
                for root, seed in zip(self.roots, seeds, strict=True)
            ]
            flowed = route.flow(starts, lambda node: saved.get(node, {}))
            gradients = {node: flowed[node] for node in targets if node in flowed}
            reached.extend(gradients)
            return [laid_out_for(node, gradient) for node, gradient in gradients.items()]

        specs = [spec for each in savers.values() for spec in each.values()]
        call = trace(_BACKWARD, (), [*specs, *(seed._spec for seed in seeds if seed is not None)], backward)
        call.plan = Tiered(call.program, call.program.ports)
        return _Pass(call, [self.numbers[node] for node in savers], [self.numbers[node] for node in reached])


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
