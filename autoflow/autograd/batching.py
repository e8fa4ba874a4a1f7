"""Tensors that stand for every sample of a batch at once: what `vmap` passes to its function.

A `Batched` has one sample's shape, and keeps all the samples along the first axis of a stack. An op on it
leaves two histories. Its own nodes serve gradients that are taken inside the `vmap`, one for each sample.
The stack's nodes serve those that are taken outside.
"""

from __future__ import annotations

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

from autoflow.autograd.dispatch import apply, as_operand, remember
from autoflow.autograd.interception import apply_any
from autoflow.autograd.node import GraphNode, node_of
from autoflow.autograd.rules import Custom, saved_positions
from autoflow.autograd.walk import Boxed, differentiate, differentiate_definition, plain_zeros
from autoflow.compiler.caching import BoundedCache
from autoflow.core import dtypes
from autoflow.core.op import Call, Op
from autoflow.core.sizes import as_shape
from autoflow.core.spec import Role, Spec
from autoflow.core.state import local
from autoflow.core.tensor import Origin, Proxy, Tensor, wrap

_MAPPED = Op("vmap")
"""The op of the node of a mapped argument, whose earlier history is its stack's."""

_calls: BoundedCache[Hashable, Call] = BoundedCache(20_000)
dtypes.dependent_caches.append(_calls)
_copied_views: weakref.WeakSet[Any] = weakref.WeakSet()
"""The storages that stand in for views without a batch rule. A write to one would not reach the base."""


@functools.lru_cache(4096)
def _sample_spec(stack: Spec) -> Spec:
    """Not interned, so that dispatch never takes a Batched for a plain tensor."""
    return Spec(stack.shape[1:], stack.dtype, stack.strides[1:])


class Level:
    """One running `vmap`, open inside a `with` block. The one that was opened last is the innermost."""

    _numbers = itertools.count(1)
    randomness = "same"

    def __init__(self, size: int) -> None:
        self.size, self.number, self.is_open = size, 0, False

    def __enter__(self) -> Self:
        self.number, self.is_open = Level.now(), True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False

    @staticmethod
    def now() -> int:
        """A number above those of all the levels so far, and below those of all later ones."""
        return next(Level._numbers)

    def again(self) -> Self:
        """A level like this one, to open for the backward pass."""
        return copy.copy(self)

    def maps(self, x: object) -> bool:
        """Whether the samples of this level each have their own `x`."""
        return isinstance(x, Batched) and x._data.level is self

    def batched(self, stack: Tensor) -> Tensor:
        """A stack as its samples, with no history of their own."""
        return _Samples(self, stack).tensor()

    def argument(self, stack: Tensor) -> Tensor:
        """A stack as its samples, which require grad if it does."""
        x = self.batched(stack)
        if stack.requires_grad:
            x._node = GraphNode(Call(_MAPPED, (), (), x._spec), ())
        return x

    def stacked(self, x: Tensor) -> Tensor:
        """Every sample's `x` along a new first axis. If they share it, a view repeats it."""
        return x._data.stack if self.maps(x) else x.expand(self.size, *x.shape)

    def unwrapped(self, values: Sequence[Any]) -> list[Any]:
        """The stacks of the values that this level maps, and the others as they are."""
        return [x._data.stack if self.maps(x) else x for x in values]


class _Samples(Boxed):
    """What a Batched has in place of a storage."""

    def __init__(self, level: Level, stack: Tensor) -> None:
        self.level, self.stack = level, stack

    @property
    def version(self) -> int:
        return self.stack._data.version

    @property
    def root(self) -> Any:
        return self.stack._data.root

    def tensor(self) -> Tensor:
        return wrap(_sample_spec(self.stack._spec), self, Batched)


class Batch(NamedTuple):
    """The first argument of an op's `batch` rule. The rule returns each result stacked along a new first axis."""

    level: Level
    call: Call
    """The op as one sample sees it. Its operands have been checked."""

    @property
    def size(self) -> int:
        return self.level.size

    def maps(self, x: object) -> bool:
        """Whether the samples each have their own value of an operand."""
        return self.level.maps(x)

    def stacked(self, x: Any) -> Any:
        """Every sample's operand along a new first axis. None and numbers stay as they are."""
        return x if x is None or x._spec.role != Role.TENSOR else self.level.stacked(x)

    def aligned(self, x: Any, rank: int) -> Any:
        """An operand, ready to broadcast against a stack whose samples have `rank` dimensions."""
        if not self.maps(x):
            return x
        stack = x._data.stack
        return stack if x.ndim == rank else stack.reshape(self.size, *[1] * (rank - x.ndim), *x.shape)

    def apply(self, *operands: Any, **changed: Any) -> Any:
        """The op on other operands, and with some settings changed."""
        op = self.call.op
        params = tuple((op.settings(self.call.params) | changed).values()) if changed else self.call.params
        return apply_any(op, operands, params)

    def _in_turn(self, operands: Sequence[Any]) -> Any:
        """The rule for an op that has none."""
        columns = [self.stacked(x).unbind() if self.maps(x) else [x] * self.size for x in operands]
        rows = [_listed(self.apply(*(column[index] for column in columns))) for index in range(self.size)]
        stacks = tuple(
            joined([row[index].unsqueeze(0) for row in rows]) if rows else plain_zeros(spec, (0, *spec.shape))
            for index, spec in enumerate(self.call.outputs)
        )
        if self.call.op.offset is not None:
            _copied_views.add(stacks[0]._data.root)
        return stacks[0] if self.call.single else stacks


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """`cat`, which lies above this layer."""
    return pieces[0]._cat(pieces)


def _listed(results: Any) -> Sequence[Tensor]:
    return (results,) if isinstance(results, Tensor) else results or ()


def _each(function: Callable[[Any], Any], results: Any) -> Any:
    return function(results) if isinstance(results, Tensor) else tuple(map(function, results or ()))


def specs_of(values: Sequence[Any]) -> list[Spec | None]:
    return [value._spec if isinstance(value, Tensor) else None for value in values]


def _call_of(op: Op, operands: Sequence[Any], params: tuple[Any, ...], results: Any = None) -> Call:
    """One sample's call. A primitive is checked here, so that its errors speak of one sample's shapes."""
    specs = specs_of(operands)
    key = (op, params, *specs)
    if key not in _calls:
        outputs = op.infer(*specs, **op.settings(params)) if op.infer else _each(lambda x: x._spec, results)
        return _calls.store(key, Call(op, params, specs, outputs))
    return _calls[key]


def _record(call: Call, operands: Sequence[Any], results: Any) -> None:
    tensors = _listed(results)
    remember(call, operands, [None if x is None else x._data for x in (*operands, *tensors)], results)
    for node in filter(None, (tensor._node for tensor in tensors)):
        (node if call.single else node.edges[0]).hooks = {}  # no plan can stand in for a walk over these nodes


class _Lifted(Custom):
    """A composite, or a step of Python, applied to stacks. Its gradient is the op's own, for each sample."""

    def __init__(self, op: Op, mapped: tuple[bool, ...], level: Level | None = None) -> None:
        vars(self).update(vars(op), definition=op.definition and self._define)
        self.op, self.mapped, self.level = op, mapped, level

    def _define(self, *stacks: Any, **settings: Any) -> Any:
        assert self.op.definition is not None
        with Level(stacks[self.mapped.index(True)].shape[0]) as level:
            operands = [level.argument(x) if mapped else x for x, mapped in zip(stacks, self.mapped, strict=True)]
            return _each(level.stacked, self.op.definition(*operands, **settings))

    def _sample(self, call: Call) -> Call:
        inputs = [_sample_spec(spec) if mapped else spec for spec, mapped in zip(call.inputs, self.mapped, strict=True)]
        outputs = _sample_spec(call.single) if call.single else [*map(_sample_spec, call.outputs)]
        return Call(self.op, call.params, inputs, outputs)

    def saved_positions(self, call: Call, edges: Sequence[object]) -> tuple[int, ...]:
        return saved_positions(self._sample(call), edges)

    def differentiate(self, call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]) -> Any:
        if self.op.gradient is None and self.op.definition is not None:
            return differentiate_definition(call, gradient, saved, needed)
        with self.level.again() if self.level else Level(call.outputs[0].shape[0]) as level:
            mapped = self.mapped + (True,) * len(call.outputs)
            samples = {i: level.argument(x) if mapped[i] else x for i, x in saved.items()}
            gradient = _each(lambda g: g if g is None else level.argument(g), gradient)
            results = differentiate(self._sample(call), gradient, samples, needed)
            return [x if x is None else level.stacked(x) for x in results]


_lifted = functools.lru_cache(1024)(_Lifted)


def record_everywhere(
    op: Op, operands: Sequence[Tensor | None], results: Sequence[Tensor], stacks_too: bool = True
) -> Sequence[Tensor]:
    """Give `results` history as if `op` had made them, and do the same for their stacks at every level."""
    level = innermost([*operands, *results]) if stacks_too else None
    if level is not None:
        stacks = [level.stacked(x) if level.maps(x) else level.stacked(x).clone() for x in results]
        lifted = _Lifted(op, tuple(map(level.maps, operands)), level)
        results = _each(level.batched, record_everywhere(lifted, level.unwrapped(operands), stacks))
    _record(Call(op, (), specs_of(operands), [x._spec for x in results]), operands, results)
    return results


def _composite(level: Level, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
    stacks = apply(_lifted(op, tuple(map(level.maps, operands))), level.unwrapped(operands), params)
    results = _each(level.batched, stacks)
    if op.differentiable and local.state.grad_enabled:
        _record(_call_of(op, operands, params, results), operands, results)
    return results


def _primitive(level: Level, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
    batch = Batch(level, _call_of(op, operands, params))
    stacks = op.batch(batch, *operands, **op.settings(params)) if op.batch else batch._in_turn(operands)
    results = _each(level.batched, stacks)
    if op.differentiable and local.state.grad_enabled:
        _record(batch.call, operands, results)
    if op.offset is not None and op.differentiable and results._data.root is operands[0]._data.root:
        node_of(operands[0])
        origin = operands[0]._origin
        base = operands[0] if origin is None else origin.base
        results._origin = Origin(base, origin, batch.call, base._node)
    return results


def run_batched(level: Level, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
    """Apply an op for every sample of a level."""
    if not level.is_open:
        raise RuntimeError(f"{op}: this tensor belongs to a vmap that has ended: return it from the mapped function")
    tensors = [None if x is None else as_operand(x, op) for x in operands]
    return (_primitive if op.definition is None else _composite)(level, op, tensors, params)


class Batched(Proxy):
    """A tensor inside `vmap`. It has a value for each sample, so Python cannot read it or branch on it."""

    __slots__ = ()

    @property
    def level(self) -> int:  # type: ignore[override]
        return self._data.level.number

    def _apply(self, op: Op, operands: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
        level = self._data.level
        for index in op.writes:
            if operands[index]._data.root in _copied_views:
                raise RuntimeError(f"vmap: {op} cannot write through this kind of view: write to a clone(), or index")
            if not level.maps(operands[index]):
                raise RuntimeError(
                    f"vmap: {op} cannot put a value for each sample into a {operands[index]._spec} that they share: "
                    "use the op that is not in place, or make that tensor with a mapped one's new_zeros()"
                )
        return run_batched(level, op, operands, params)

    def new_full(self, size: Sequence[int], fill_value: Any, **options: Any) -> Tensor:
        """A tensor of one value, of which each sample has its own to write to."""
        level = self._data.level
        if level.maps(fill_value):
            return self.new_zeros(size, **options).copy_(fill_value)
        return level.argument(self._data.stack.new_full((level.size, *size), fill_value, **options))

    def new_zeros(self, *sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
        return self.new_full(as_shape(sizes if size is None else size), 0.0, **options)

    def new_ones(self, *sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
        return self.new_full(as_shape(sizes if size is None else size), 1.0, **options)

    new_empty = new_zeros

    def detach_(self) -> Tensor:
        self._data, self._node, self._origin = self.detach()._data, None, None
        return self

    def backward(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("backward: inside vmap each sample has a gradient of its own: use func.grad")

    def __repr__(self) -> str:
        return f"Batched(level={self.level}, samples={self._data.stack!r})"

    def __format__(self, format_spec: str) -> str:
        return repr(self)


def innermost(tensors: Sequence[Any]) -> Level | None:
    """The innermost level that maps any of some tensors."""
    levels = (x._data.level for x in tensors if isinstance(x, Batched))
    return max(levels, key=lambda level: level.number, default=None)


def is_symbolic(x: object) -> bool:
    """Whether `x` is a proxy that keeps no autograd nodes of its own, as a Graph's Output is."""
    return isinstance(x, Proxy) and not isinstance(x, Batched)


def mapped_over_seeds(differentiate: Callable[[Any], Sequence[Any]], seeds: Any) -> tuple[Any, ...]:
    """The gradients for each slice of some seeds along their first axis, stacked."""
    stacks = _listed(seeds)
    sizes = {() if x is None else x.shape[:1] for x in stacks}
    if len(sizes) != 1 or () in sizes:
        raise RuntimeError("grad: with is_grads_batched, all grad_outputs must start with one batch dimension")
    with Level(len(stacks[0])) as level:
        return tuple(x if x is None else level.stacked(x) for x in differentiate([*map(level.argument, stacks)]))
