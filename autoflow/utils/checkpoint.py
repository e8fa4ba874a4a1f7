"""Activation checkpointing: keep only a function's inputs, and run it again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autoflow.autograd.batching import Level, innermost, is_symbolic
from autoflow.autograd.derivative import ends, nested, pulled
from autoflow.autograd.interception import Interceptor, apply_any
from autoflow.autograd.modes import grad_mode, is_grad_enabled, setting
from autoflow.autograd.node import LEAF, GraphNode
from autoflow.autograd.python_steps import with_backward
from autoflow.autograd.walk import alias, alias_node
from autoflow.core.op import Op
from autoflow.core.sizes import Shape
from autoflow.core.tensor import Proxy, Tensor
from autoflow.func.containers import leaves, mapped
from autoflow.func.replay import RandomReplay

_TENSOR = object()


class _Reads(Interceptor):
    """Finds the tensors with history that a function uses but did not make, such as its Module's parameters."""

    def __init__(self, arguments: Iterable[Tensor]) -> None:
        self.tensors: dict[Tensor, None] = {}
        self._made = weakref.WeakValueDictionary({id(x): x for x in arguments})
        self._start = Level.now()

    def note(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, Tensor) and id(value) not in self._made and value.requires_grad:
                self.tensors[value] = None

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        level = innermost(operands)
        if level is not None and level.number > self._start:
            return super().intercept(op, operands, params)  # the ops on its stacks come next
        self.note(operands)
        results = self.aside(apply_any, op, operands, params)
        for result in (results,) if isinstance(results, Tensor) else results:
            self._made[id(result)] = result
        return results


@contextlib.contextmanager
def _cut_off(tensors: Sequence[Tensor], parents: Sequence[GraphNode | None]) -> Iterator[None]:
    """Inside, each tensor has a new node at which a walk can stop, and which leads to the given parent."""
    originals = [(x, x._node, x._origin) for x in tensors]
    try:
        for x, parent in zip(tensors, parents, strict=True):
            x._node, x._origin = alias_node(x._spec, parent), None
        yield
    finally:
        for x, node, origin in originals:
            x._node, x._origin = node, origin


def _differentiable(results: Any) -> list[Tensor]:
    return [y for y in leaves(results) if isinstance(y, Tensor) and y.is_floating_point()]


def _elsewhere(x: Tensor) -> Tensor:
    """A copy, or a plan would see that the work repeats the forward pass's, and keep that pass's results instead.

    Random numbers are drawn in the order of memory, so a tensor whose layout a copy could change is left alone.
    """
    return x.clone() if x._spec.is_dense and not isinstance(x, Proxy) else x


def _run(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with grad_mode(True), setting(nested, True):
        return function(*args, **kwargs)


class _Invocation:
    """A function, and all its arguments but the tensors, in copies of their containers as those are now."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._function = function
        self._arguments = mapped(lambda leaf: _TENSOR if isinstance(leaf, Tensor) else leaf, arguments)

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        rest = iter(tensors)
        return _run(self._function, *mapped(lambda leaf: next(rest) if leaf is _TENSOR else leaf, self._arguments))


@dataclass(frozen=True)
class _Recomputation:
    """The backward pass. Its operands are the tensors among the arguments, and then those that were `read`."""

    invoke: _Invocation
    read: Sequence[Tensor]
    shapes: Sequence[Shape]
    replay: RandomReplay

    def __call__(
        self, gradients: Sequence[Tensor | None], saved: Mapping[int, Tensor], needed: Sequence[bool]
    ) -> list[Tensor | None]:
        create, sources = is_grad_enabled(), list(saved.values())
        count = len(sources) - len(self.read)
        arguments = [alias(_elsewhere(x)) if x.requires_grad else _elsewhere(x) for x in sources[:count]]
        with _cut_off(self.read, [x._node if create else None for x in sources[count:]]):
            with self.replay.again():
                outputs = _differentiable(self.invoke(arguments))
            operands = [*arguments, *self.read]
            strangers = (node for node in ends(outputs, {x._node for x in operands}) if node.call.op is LEAF)
            if [y.shape for y in outputs] != self.shapes or any(node.reference() is not None for node in strangers):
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
    invoke, versions, replay = _Invocation(function, (args, kwargs)), [x.version for x in tensors], RandomReplay()
    # It runs with history, which lasts only for what it keeps elsewhere than in its results, such as an extra loss.
    # It gets the caller's own lists and dicts, since it may add to those. Their tensors then count as read too.
    aliases = {id(x): alias(x) for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.requires_grad}
    own_args, own_kwargs = [aliases.get(id(x), x) for x in args], {k: aliases.get(id(x), x) for k, x in kwargs.items()}
    with _Reads(aliases.values()) as reads, replay if preserve_rng_state else contextlib.nullcontext():
        results = _run(function, own_args, own_kwargs)
    if versions != [x.version for x in tensors]:
        raise RuntimeError("checkpoint: the function overwrote an argument, so it cannot run again: clone() it first")
    outputs = _differentiable(results)
    reads.note(outputs)
    backward = _Recomputation(invoke, [*reads.tensors], [y.shape for y in outputs], replay)
    operands = [*tensors, *reads.tensors]
    tracked = with_backward("checkpoint", operands, outputs, backward, kept=range(len(operands)))
    replacements = {id(y): new for y, new in zip(outputs, tracked, strict=True) if y.requires_grad}
    return mapped(lambda leaf: replacements.get(id(leaf), leaf), results)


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
