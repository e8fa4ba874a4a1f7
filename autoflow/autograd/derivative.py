"""A function's derivative at a point, in reverse and in forward mode: what all the transforms are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from autoflow.autograd.batching import Level, is_symbolic, joined
from autoflow.autograd.differentiate import grad
from autoflow.autograd.function import transposing
from autoflow.autograd.modes import grad_mode, is_grad_enabled, setting
from autoflow.autograd.node import GraphNode, node_of
from autoflow.autograd.walk import ALIAS, alias, plain_zeros
from autoflow.core.tensor import Tensor

Maybe = Sequence[Tensor | None]
"""None stands for zeros that no history leads to."""

nested: ContextVar[bool] = ContextVar("nested", default=False)
"""Whether a transform is running. If none is, nobody can ask for a gradient at the aliases that earlier ones left."""


def ends(tensors: Iterable[Tensor | None], stops: Collection[GraphNode] = ()) -> Iterator[GraphNode]:
    """The nodes at which the tensors' histories begin, but for those behind `stops`."""
    waiting = [node_of(x) for x in tensors if x is not None]
    seen = {None, *stops}
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += node.edges
            if not node.edges:
                yield node


def pulled(outputs: Maybe, inputs: Sequence[Tensor], seeds: Maybe, *, retain: bool, create: bool) -> Maybe:
    """`grad`, for outputs that may have no history, and seeds that may be None."""
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y is not None and seed is not None]
    pairs = [(y, seed) for y, seed in pairs if y.requires_grad]
    if not pairs or not inputs:
        return [None] * len(inputs)
    with setting(nested, True):
        return grad([y for y, _ in pairs], inputs, [seed for _, seed in pairs], retain, create, allow_unused=True)


def filled(values: Maybe, models: Sequence[Tensor]) -> list[Tensor]:
    return [plain_zeros(model._spec) if value is None else value for value, model in zip(values, models, strict=True)]


def require_matching(op: str, role: str, vectors: Sequence[Any], models: Sequence[Tensor]) -> None:
    shapes = [tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in vectors]
    if shapes != (wanted := [tuple(model.shape) for model in models]):
        raise RuntimeError(f"{op}: got {role}s of {shapes}: expected tensors of {wanted}")


class Derivative:
    """Runs `function(inputs)`, which returns a list of tensors, and can then apply its Jacobian or the transpose.

    Results have history only if grad mode is on and something outside the function could use it.
    """

    def __init__(self, op: str, function: Callable[[list[Tensor]], Sequence[Any]], inputs: Sequence[Any]) -> None:
        for x in inputs:
            if not isinstance(x, Tensor):
                raise TypeError(f"{op}: expected tensors to differentiate by, got {type(x).__name__}")
            if is_symbolic(x):
                raise TypeError(f"{op}: got an Output of a Graph: use the graph's add_gradients()")
            if not x.is_floating_point():
                raise RuntimeError(f"{op}: a {x._spec} cannot have a gradient: convert it to a floating dtype")
        self.op, self.inputs = op, [alias(x) for x in inputs]
        self._own = {x._node for x in self.inputs}
        with setting(nested, True), grad_mode(True):
            self.outputs: list[Tensor] = list(function(list(self.inputs)))
        for y in self.outputs:
            if not isinstance(y, Tensor):
                raise TypeError(f"{op}: the function must return tensors, got {type(y).__name__}")

    def _matters_outside(self, tensors: Maybe) -> bool:
        return is_grad_enabled() and any(
            node not in self._own and (node.call.op is not ALIAS or nested.get()) for node in ends(tensors)
        )

    def released(self, value: Any) -> Any:
        """Something that the function computed, as it should be handed to the caller."""
        is_tracked = isinstance(value, Tensor) and value.requires_grad
        return value.detach() if is_tracked and not self._matters_outside([value]) else value

    def pull(self, cotangents: Maybe, *, retain: bool = True) -> Maybe:
        """The gradient at each input, given one at each output."""
        create = self._matters_outside([*self.outputs, *cotangents])
        return pulled(self.outputs, self.inputs, cotangents, retain=retain or create, create=create)

    @functools.cached_property
    def _transposed(self) -> tuple[list[Tensor], Maybe]:
        """Seeds, and their gradients. Those are linear in them, so differentiating that gives the Jacobian itself."""
        seeds = [alias(plain_zeros(y._spec)) for y in self.outputs]
        self._own.update(seed._node for seed in seeds)
        with setting(transposing, True):
            return seeds, pulled(self.outputs, self.inputs, seeds, retain=True, create=True)

    def push(self, tangents: Maybe) -> Maybe:
        """The change in each output, given one in each input."""
        seeds, gradients = self._transposed
        create = self._matters_outside([*gradients, *tangents])
        with setting(transposing, False):
            return pulled(gradients, seeds, tangents, retain=True, create=create)

    def jacobian(self, *, forward: bool = False, chunk_size: int | None = None) -> list[list[Tensor | None]]:
        """For each output and each input, a block shaped as the one and then the other.

        `chunk_size` rows, or in forward mode columns, are computed at a time. By default all are.
        """
        if chunk_size is not None and chunk_size < 1:
            raise ValueError(f"{self.op}: chunk_size={chunk_size} is not positive")
        if not forward:
            return [self._blocks(self.pull, self.outputs, i, chunk_size) for i in range(len(self.outputs))]
        _ = self._transposed  # computed here, outside the batches, which all share it
        columns = [self._blocks(self.push, self.inputs, i, chunk_size) for i in range(len(self.inputs))]
        return [
            [_turned(column[row], x.ndim) for column, x in zip(columns, self.inputs, strict=True)]
            for row in range(len(self.outputs))
        ]

    def _blocks(
        self, linear: Callable[[Sequence[Any]], Maybe], models: Sequence[Tensor], index: int, chunk_size: int | None
    ) -> list[Tensor | None]:
        """A linear map's results for each unit vector of one argument, with that argument's shape in front."""
        model, count = models[index], models[index].numel()
        numbers = (plain_zeros(model._spec, (count,)).long() + 1).cumsum(0)  # `arange` lies above this layer
        chunks = []
        for chunk in numbers.split(chunk_size or max(count, 1)):
            units = (chunk.unsqueeze(1) == numbers).to(model.dtype).reshape(len(chunk), *model.shape)
            vectors: list[Any] = [None] * len(models)
            with Level(len(chunk)) as level:
                vectors[index] = units[0] if len(chunk) == 1 else level.batched(units)
                chunks.append([x if x is None else level.stacked(x) for x in linear(vectors)])
        return [
            None if parts[0] is None else joined(parts).reshape((*model.shape, *parts[0].shape[1:]))
            for parts in zip(*chunks, strict=True)
        ]

    def filled_jacobian(self, blocks: Sequence[Maybe]) -> list[list[Tensor]]:
        return [
            [
                plain_zeros(x._spec, (*y.shape, *x.shape)) if block is None else block
                for block, x in zip(row, self.inputs, strict=True)
            ]
            for row, y in zip(blocks, self.outputs, strict=True)
        ]


def _turned(block: Tensor | None, leading: int) -> Tensor | None:
    """A block with its first dimensions moved to the end."""
    return None if block is None else block.permute((*range(leading, block.ndim), *range(leading)))
