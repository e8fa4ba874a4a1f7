"""Activation checkpointing: keep only a function's inputs, and run it again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from autoflow.autograd.batching import Batched, is_symbolic
from autoflow.autograd.derivative import ends, nested, pulled
from autoflow.autograd.function import setting, with_backward
from autoflow.autograd.interception import Interceptor
from autoflow.autograd.modes import grad_mode, is_grad_enabled
from autoflow.autograd.node import LEAF
from autoflow.autograd.walk import alias, alias_node
from autoflow.core.op import Op
from autoflow.core.tensor import Tensor
from autoflow.func.containers import leaves, mapped, outline, refilled
from autoflow.func.replay import RandomReplay


class _Reads(Interceptor):
    """Finds the tensors with history that a function uses, such as its Module's parameters."""

    def __init__(self) -> None:
        self.tensors: dict[Tensor, None] = {}

    def note(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, Tensor) and value.requires_grad:
                self.tensors[value] = None

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        self.note(operands)
        return super().intercept(op, operands, params)


@contextlib.contextmanager
def _cut_off(tensors: Sequence[Tensor], sources: Sequence[Tensor]) -> Iterator[None]:
    """Inside, each tensor has a new node at which a walk can stop, and which leads to its source's."""
    originals = [(x, x._node, x._origin) for x in tensors]
    try:
        for x, source in zip(tensors, sources, strict=True):
            x._node, x._origin = alias_node(x._spec, source._node), None
        yield
    finally:
        for x, node, origin in originals:
            x._node, x._origin = node, origin


def _differentiable(results: Any) -> list[Tensor]:
    return [y for y in leaves(results) if isinstance(y, Tensor) and y.is_floating_point()]


class _Recomputation:
    """The backward pass. Its operands are the tensors among the arguments, and then the others that were read."""

    def __init__(self, function: Callable[..., Any], arguments: Any, read: Sequence[Tensor], replay: RandomReplay):
        self.function, self.read, self.replay = function, read, replay
        self.outline = outline(arguments)
        self.constants = {i: leaf for i, leaf in enumerate(leaves(arguments)) if not isinstance(leaf, Tensor)}
        self.count = len(leaves(arguments))

    def _outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        rest = iter(tensors)
        given = (self.constants[i] if i in self.constants else next(rest) for i in range(self.count))
        args, kwargs = refilled(self.outline, given)
        with self.replay.again(), grad_mode(True), setting(nested, True):
            return _differentiable(self.function(*args, **kwargs))

    def __call__(
        self, gradients: Sequence[Tensor | None], saved: Mapping[int, Tensor], needed: Sequence[bool]
    ) -> list[Tensor | None]:
        create, count = is_grad_enabled(), self.count - len(self.constants)
        tracked = [x.requires_grad for x in saved.values()]
        sources = [x if create else x.detach() for x in saved.values()]
        arguments = [alias(x) if is_tracked else x for x, is_tracked in zip(sources[:count], tracked, strict=False)]
        with _cut_off(self.read, sources[count:]):
            outputs, operands = self._outputs(arguments), [*arguments, *self.read]
            strangers = ends(outputs, {x._node for x in operands})
            if [y.shape for y, g in zip(outputs, gradients, strict=False) if g is not None] != [
                g.shape for g in gradients if g is not None
            ] or any(node.call.op is LEAF and node.reference() is not None for node in strangers):
                raise RuntimeError(
                    "checkpoint: the function used other parameters, or gave other shapes, when it ran again: "
                    "pass whatever changes before the backward pass as an argument"
                )
            wanted = [x for x, need in zip(operands, needed, strict=True) if need]
            found = iter(pulled(outputs, wanted, gradients, retain=create, create=create))
        return [next(found) if need else None for need in needed]


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:  # fmt: skip
    """`function(*args, **kwargs)`, which keeps nothing that it computes for the backward pass, and runs again there.

    The second run draws the same random numbers, unless `preserve_rng_state` is False. Gradients reach the
    arguments and every other tensor that the function uses, to any order. `use_reentrant` has no effect.
    """
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    if not is_grad_enabled() or any(map(is_symbolic, tensors)):
        return function(*args, **kwargs)
    versions, replay = [x.version for x in tensors], RandomReplay()
    # Without their history, so that an argument which the function also reaches in another way counts as read.
    args, kwargs = mapped(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, (args, kwargs))
    with grad_mode(False), _Reads() as reads, replay if preserve_rng_state else contextlib.nullcontext():
        results = function(*args, **kwargs)
    if versions != [x.version for x in tensors]:
        raise RuntimeError("checkpoint: the function overwrote an argument, so it cannot run again: clone() it first")
    outputs = _differentiable(results)
    reads.note(outputs)
    read = [x for x in reads.tensors if not isinstance(x, Batched) or x._data.level.is_open]
    backward, operands = _Recomputation(function, (args, kwargs), read, replay), [*tensors, *read]
    made = iter(with_backward("checkpoint", operands, outputs, backward, range(len(operands))))
    return mapped(lambda y: next(made) if _differentiable(y) else y, results)


def _chained(functions: Iterable[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, use_reentrant: bool | None = None, *,
    preserve_rng_state: bool = True,
) -> Any:  # fmt: skip
    """Apply some functions, or a Sequential's layers, in `segments` parts. All but the last part are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(layers)} functions into {segments} segments")
    length = len(layers) // segments
    for start in range(0, length * (segments - 1), length):
        segment = functools.partial(_chained, layers[start : start + length])
        input = checkpoint(segment, input, preserve_rng_state=preserve_rng_state)
    return _chained(layers[length * (segments - 1) :], input)


__all__ = ["checkpoint", "checkpoint_sequential"]
