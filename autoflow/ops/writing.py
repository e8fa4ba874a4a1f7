"""Writes into existing tensors. An in-place op is the ordinary op, and then one `write`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd import rules
from autoflow.autograd.attributes import follow_write
from autoflow.autograd.batching import Batch, Batched, is_symbolic
from autoflow.autograd.dispatch import apply, apply_view, as_operand, call_for
from autoflow.autograd.node import LEAF, GraphNode, node_of, view_calls
from autoflow.autograd.walk import ALIAS, saved_specs
from autoflow.core import ir, sizes
from autoflow.core.op import Call, Op, composite
from autoflow.core.spec import Spec
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor, wrap
from autoflow.ops.elementwise import Operand
from autoflow.ops.joining import cat


def _infer_write(target: Spec, source: Spec) -> tuple[()]:
    if sizes.differ(sizes.broadcast("write", target.shape, source.shape), target.shape):
        raise RuntimeError(f"write: {tuple(source.shape)} values do not fit a tensor of {tuple(target.shape)}")
    return ()


def _lower_write(builder: ir.Builder, target: ir.View, source: ir.View) -> None:
    builder.copy(target, source)


def _batch_write(batch: Batch, target: Tensor, source: Tensor) -> None:
    write(batch.stacked(target), batch.aligned(source, target.ndim))


WRITE = Op("write", _infer_write, _lower_write, batch=_batch_write, writes=[0])


def viewed(tensor: Tensor, views: Sequence[Call]) -> Tensor:
    for call in views:
        tensor = apply_view(call.op, tensor, call.params)
    return tensor


def _placed(values: Tensor, views: Sequence[Call]) -> Tensor:
    """A view's values in their places among zeros of its base's shape: the transpose of `viewed`."""
    for call in reversed(views):
        (placed,), (spec,) = rules.run_rules(call, values, {}, [True]), call.inputs
        assert placed is not None and spec is not None
        values = placed.sum_to_size(spec.shape)
    return values


def _region(base: Tensor, views: Sequence[Call]) -> Tensor:
    """The mask of the elements that a view covers."""
    return _placed(base.new_ones(views[-1].outputs[0].shape if views else base.shape), views) != 0


def overwritten(base: Tensor, views: Sequence[Call], values: Tensor) -> Tensor:
    """What a write to a view would make of its base, as a new tensor."""
    return _placed(values, views).where(_region(base, views), base) if views else values


def _infer_overwrite(base: Spec, source: Spec, *, views: tuple[Call, ...]) -> Spec:
    return base


_overwrite = Op(
    "write",
    _infer_overwrite,
    gradient=(lambda g, views: g.masked_fill(_region(g, views), 0.0), lambda g, views: viewed(g, views)),
)
"""Never run: it is the node that a write gives to the base of the view that it wrote."""


def _may_overlap(first: Tensor, second: Tensor) -> bool:
    a, b = first._data, second._data
    if a.root is not b.root and not (a.shared and b.shared):
        return False
    if isinstance(first, Batched) or isinstance(second, Batched):
        return False  # the write to the stacks sees to it
    start, other = (a.offset, b.offset) if a.root is b.root else (a.address, b.address)
    return bool(start < other + second._spec.nbytes and other < start + first._spec.nbytes)


def _base_of(op: str, target: Tensor) -> Tensor:
    node_of(target)
    base = target if target._origin is None else target._origin.base
    if base._node is not None and base._node.call.op in (LEAF, ALIAS):
        raise RuntimeError(
            f"{op}: cannot write to a leaf that requires grad, or to a view of one: "
            "do it under no_grad(), or to a clone()"
        )
    return base


def _hides_history(target: Tensor) -> bool:
    """Whether a write to a view would change values that have a history which the view knows nothing of."""
    return node_of(target) is None and target._origin is not None and target._origin.base._node is not None


def write(target: Tensor, source: Operand, op: str = "copy_", *, replaces: bool = True) -> Tensor:
    """Overwrite `target`, as if `source` were copied first. Unless it `replaces`, `source` derives from `target`."""
    grad_enabled = local.state.grad_enabled
    if source is not None and is_plain(target, (source,), grad_enabled):
        apply(WRITE, (target, source))
        return target
    source = as_operand(source, op)
    if grad_enabled and _hides_history(target):
        raise RuntimeError(f"{op}: this view was made under no_grad(): write to it there too, or make it outside")
    tracked = grad_enabled and target.is_floating_point() and (target.requires_grad or source.requires_grad)
    if not tracked or is_symbolic(target):
        apply(WRITE, (target, source.clone() if _may_overlap(target, source) else source))
        return target
    base, node = _base_of(op, target), node_of(source)
    apply(WRITE, (target, source.detach().clone() if _may_overlap(target, source) else source))
    views = view_calls(target._origin)
    call = call_for(_overwrite, (base._spec, source._spec), (views,))
    base._node = GraphNode(call, (base._node if views or replaces else None, node), (), base)
    follow_write(base)
    return target


def _keep_saved(result: Tensor, target: Tensor, operands: Sequence[Any]) -> None:
    """Give the nodes that led from `operands` to `result` a copy of what they saved of `target`'s memory."""
    seen = {node_of(operand) for operand in operands if isinstance(operand, Tensor)}
    nodes = [result._node]
    for node in nodes:
        if node is None or node in seen:
            continue
        seen.add(node)
        nodes += node.edges
        for index, spec in enumerate(saved_specs(node).values() if node.saved else ()):
            holder = node.saved[index][0]
            if getattr(holder, "original", holder).root is target._data.root:
                span = Spec((spec.nbytes // spec.dtype.itemsize,), spec.dtype, (1,))
                node.saved[index] = wrap(span.fresh(), holder).clone()._data, 0


def _require_fit(name: str, target: Tensor, result: Tensor) -> None:
    if result.dtype.kind > target.dtype.kind or sizes.differ(result.shape, target.shape):
        raise RuntimeError(
            f"{name}: the {result._spec} result does not fit the {target._spec} tensor: use the plain op"
        )


@composite(writes=[0])
def _update(
    target: Tensor, *others: Tensor | None, function: Callable[..., Tensor], name: str, keywords: tuple[str, ...]
) -> None:
    positional = len(others) - len(keywords)
    result = function(target, *others[:positional], **dict(zip(keywords, others[positional:], strict=True)))
    _require_fit(name, target, result)
    write(target, result, name)


def in_place(function: Callable[..., Tensor], *, fused: bool = False) -> Callable[..., Tensor]:
    """The in-place form of an op. A `fused` one, whose arguments are all operands, is one pass when untracked."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        others = (*args, *kwargs.values())
        if fused and is_plain(self, others, local.state.grad_enabled):
            apply(_update, (self, *others), (function, name, tuple(kwargs)))
            return self
        if isinstance(self, Batched):  # gradients may need the old values, at any level
            args, kwargs = tuple(_apart(x, self) for x in args), {key: _apart(x, self) for key, x in kwargs.items()}
        result = function(self.clone() if isinstance(self, Batched) else self, *args, **kwargs)
        _require_fit(name, self, result)
        if result._node is not None and not isinstance(result, Proxy):
            _keep_saved(result, self, (self, *others))
        return write(self, result, name, replaces=False)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def _apart(value: Any, target: Tensor) -> Any:
    return value.clone() if isinstance(value, Tensor) and value._data.root is target._data.root else value


def _may_have_history(x: Tensor) -> bool:
    return x._node is not None or (x._origin is not None and x._origin.base._node is not None)


def is_plain(target: Tensor, others: Sequence[Any], grad_enabled: bool) -> bool:
    """Whether an op may write its target directly: nothing has a history, and no operand overlaps the target."""
    if isinstance(target, Proxy) or (grad_enabled and _may_have_history(target)):
        return False
    for other in others:
        if isinstance(other, Tensor):
            if isinstance(other, Proxy) or (grad_enabled and _may_have_history(other)) or _may_overlap(target, other):
                return False
        elif other is not None and not isinstance(other, (int, float)):
            return False
    return True


def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`, broadcast and converted."""
    return write(self, src)


def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: expected one value, got a {value._spec}: use copy_()")
    return write(self, value, "fill_")


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return write(self, 0.0, "zero_")


MEMBERS = {"_cat": staticmethod(cat), **{method.__name__: method for method in (copy_, fill_, zero_)}}
