"""`apply`: the one door through which every op runs, is recorded, or joins a Graph."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autoflow.autograd import rules
from autoflow.autograd.node import GraphNode, node_of, pick
from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.execution import execute
from autoflow.compiler.tracing import trace
from autoflow.core import arrays, dtypes, strings
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown
from autoflow.core.spec import NUMBERS, Role, Spec
from autoflow.core.state import local
from autoflow.core.storage import Holder, Number, Snapshot, shifted
from autoflow.core.tensor import Origin, Proxy, Tensor, wrap
from autoflow.hot import hot

_calls: BoundedCache[Hashable, Call] = BoundedCache(4000)
dtypes.dependent_caches.append(_calls)
_views: BoundedCache[Hashable, Call] = BoundedCache(10_000)
_INT64_LIMIT = 2**63
_ABSENT = Number(0)
_new_tuple = tuple.__new__
"""Makes a named tuple in a third of its constructor's time."""


def as_operand(value: Any, op: object) -> Tensor:
    """A tensor for whatever may stand where one is expected. A number keeps its weak dtype."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    for kind, spec in NUMBERS.items():
        if isinstance(value, kind):
            if isinstance(value, int) and not -_INT64_LIMIT <= value < _INT64_LIMIT:
                raise OverflowError(f"{op}: {value} does not fit 64 bits: pass it as a float")
            return wrap(spec, Number(kind(value)))
    if isinstance(value, np.ndarray):
        return arrays.copy_of(value)
    if isinstance(value, str | bytes):
        return arrays.of_strings(value)
    if isinstance(value, Unknown):
        return value.graph._size_as_output(value)
    raise TypeError(f"{op}: expected a tensor or a number, got {type(value).__name__}")


def specialise(op: Op, specs: Sequence[Spec | None], params: tuple[Any, ...]) -> Call:
    """Check an op against its operands' specs, and work out its results'."""
    strings.check(op, specs)
    settings = op.settings(params)
    if op.definition is not None:
        call = trace(op, params, specs, functools.partial(op.definition, **settings))
    else:
        assert op.infer is not None
        call = Call(op, params, specs, op.infer(*specs, **settings))
    for spec in filter(None, (specs[index] for index in call.writes)):
        if spec.overlaps:
            raise RuntimeError(
                f"{op}: cannot write to an expanded {spec} whose elements share memory: clone() it first"
            )
    return call


def call_for(op: Op, specs: Sequence[Spec | None], params: tuple[Any, ...] = ()) -> Call:
    key = (op, params, *specs)
    return _calls.get(key) or _calls.store(key, specialise(op, specs, params))


def _unknown_in(params: Any) -> Unknown | None:
    if isinstance(params, tuple):
        return next((found for part in params if (found := _unknown_in(part)) is not None), None)
    return params if isinstance(params, Unknown) else None


def _delegate(op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
    """The result of an op that involves a proxy or an unknown size, or else None."""
    if proxies := [operand for operand in operands if isinstance(operand, Proxy)]:
        return max(proxies, key=lambda proxy: proxy.level)._apply(op, tuple(operands), params)
    unknown = _unknown_in(params)
    return None if unknown is None else unknown.graph._add(op, tuple(operands), params)


@hot
def apply(op: Op, operands: Sequence[Any], params: tuple[Any, ...] = (), /) -> Any:
    """Apply a primitive or a composite. The result is a tensor, or a tuple of them."""
    state = local.state
    if state.interceptor is not None and (result := state.interceptor.intercept(op, operands, params)) is not None:
        return result
    key: list[Any] = [op, params]
    holders: list[Holder] = []
    shared = False
    for operand in operands:
        if operand is None:
            key.append(None)
            holders.append(_ABSENT)
        elif type(operand) is float or (type(operand) is int and abs(operand) < _INT64_LIMIT):
            key.append(NUMBERS[type(operand)])
            holders.append(Number(operand))
        elif isinstance(operand, Tensor):
            key.append(operand._spec)
            holder = operand._data
            holders.append(holder)
            if holder.shared:
                shared = True
        else:
            return apply(op, [None if other is None else as_operand(other, op) for other in operands], params)
    call = _calls.get(tuple(key))
    if call is None:
        if (result := _delegate(op, operands, params)) is not None:
            return result
        call = call_for(op, key[2:], params)
    execute(call, holders, state, shared)
    result = results_of(call, holders) if call.single is None else wrap(call.single, holders[-1])
    if call.differentiable and state.grad_enabled:
        remember(call, operands, holders, result)
    return result


@hot
def results_of(call: Call, holders: Sequence[Holder], /) -> tuple[Tensor, ...]:
    """The tensors that an executed call has made."""
    results: list[Tensor] = []
    for holder in holders[len(call.inputs) :]:
        results.append(wrap(call.outputs[len(results)], holder))
    return tuple(results)


@hot
def remember(call: Call, operands: Sequence[Any], holders: Sequence[Holder], result: Any, /) -> None:
    """Give an op's floating-point results their nodes, if any operand has one."""
    edges: list[GraphNode | None] = []
    is_wanted = False
    for operand in operands:
        if isinstance(operand, Tensor):
            node = operand._node if operand._origin is None else node_of(operand)
            edges.append(node)
            if node is not None:
                is_wanted = True
        else:
            edges.append(None)
    if not is_wanted:
        return
    saved = []
    for position in rules.saved_positions(call, edges):
        holder = holders[position]
        if holder.shared:
            spec = call.inputs[position]
            assert spec is not None
            holder = Snapshot(holder, spec.nbytes, spec.capacity)
        holder.saved_at = version = holder.version
        saved.append((holder, version))
    if call.single is None:
        maker = GraphNode(call, edges, saved)
        for index, tensor in enumerate(result):
            if tensor._spec.dtype.is_floating_point:
                tensor._node = pick(maker, index, tensor)
    elif call.single.dtype.is_floating_point:
        result._node = GraphNode(call, edges, saved, result)


def _placed(call: Call, spec: Spec) -> Call:
    """A view's call, with its offset, and in the cache."""
    assert call.op.offset is not None
    offset = call.op.offset(spec, *call.params)
    call.offset = offset and offset * spec.dtype.itemsize
    return _views.store((call.op, call.params, spec), call)


def _slid(op: Op, spec: Spec, params: tuple[Any, ...]) -> Call | None:
    """The call of a view that has been seen at another position, as in a walk over the rows of a dataset."""
    model = _views.get((op, spec, params[0], params[2:])) if op.slides and type(params[1]) is int else None
    return model and _placed(model.moved(params), spec)


@hot
def apply_view(op: Op, tensor: Tensor, params: tuple[Any, ...], /) -> Tensor:
    """Apply a view. Nothing runs and nothing is recorded: the result only looks at the same memory in another way."""
    state = local.state
    if state.interceptor is not None and (found := state.interceptor.intercept(op, (tensor,), params)) is not None:
        return found
    key = (op, params, tensor._spec)
    call = _views.get(key) or _slid(op, tensor._spec, params)
    if call is None:
        if (found := _delegate(op, (tensor,), params)) is not None:
            return found
        if tensor._spec.role == Role.NUMBER:  # which has no memory to look at
            return apply_view(op, tensor.to(tensor.dtype), params)
        call = _placed(specialise(op, (tensor._spec,), params), tensor._spec)
        if op.slides:
            _views.store((op, tensor._spec, params[0], params[2:]), call)
    if call.offset is None:
        return apply_view(op, tensor.contiguous(), params)
    holder, origin = tensor._data, tensor._origin
    result = wrap(call.outputs[0], shifted(holder, call.offset) if call.offset else holder)
    holder.root.aliased = True
    if origin is None:
        node, base = tensor._node, tensor
    else:
        node, base = node_of(tensor), origin.base
    result._origin = _new_tuple(Origin, (base, origin, call, base._node))
    if node is not None and state.grad_enabled:
        result._node = GraphNode(call, (node,), (), result)
    return result
