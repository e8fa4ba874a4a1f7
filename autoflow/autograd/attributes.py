"""The members of Tensor that concern gradients."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from autoflow.autograd import differentiate
from autoflow.autograd.node import LEAF, GraphNode, Hook, leaf, node_of
from autoflow.autograd.walk import Boxed
from autoflow.core.tensor import Tensor

_frozen: weakref.WeakValueDictionary[int, GraphNode] = weakref.WeakValueDictionary()
"""By a frozen leaf's id: its node, while some history still leads there. Thawing takes it back."""
_retaining: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""The tensors that `retain_grad`."""


class RemovableHandle:
    """Takes a hook out again, on `remove()` or at the end of a `with` block."""

    _numbers = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: object) -> None:
        # An unpickled Module has another process's numbers.
        self._hooks, self.id = hooks, next(number for number in self._numbers if number not in hooks)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _requires_grad(self: Tensor) -> bool:
    """Whether ops on this tensor record how to differentiate them."""
    return node_of(self) is not None


def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Make this leaf collect a gradient, or stop it."""
    node = node_of(self)
    if requires_grad and node is None:
        if not self.is_floating_point():
            raise RuntimeError(f"requires_grad_: a {self._spec} cannot have a gradient: convert it to a floating dtype")
        frozen = _frozen.pop(id(self), None)
        is_same = frozen is not None and frozen.reference() is self and frozen.call.single is self._spec
        self._node, self._origin = frozen if is_same else leaf(self), None
        self._node.hooks = vars(self).pop("_idle_hooks", None)
    elif not requires_grad and node is not None:
        if node.call.op is not LEAF:
            raise RuntimeError(f"requires_grad_: this tensor is the result of {node.op}, not a leaf: use detach()")
        self._node, _frozen[id(self)] = None, node
        if node.hooks:
            vars(self)["_idle_hooks"] = node.hooks
    return self


def _grad_fn(self: Tensor) -> GraphNode | None:
    """The node of the op that made this tensor; None for a leaf."""
    node = node_of(self)
    return None if node is None or node.call.op is LEAF else node


def _grad(self: Tensor) -> Tensor | None:
    """The gradient that `backward` has accumulated."""
    gradient = self._grad
    if gradient is not None and gradient._data.failed:
        gradient = self._grad = None
    return gradient


def _set_grad(self: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None and not isinstance(gradient, Tensor):
        raise TypeError(f"grad: expected a tensor or None, got {type(gradient).__name__}")
    if gradient is not None and (gradient.shape, gradient.dtype) != (self.shape, self.dtype):
        raise RuntimeError(
            f"grad: a {gradient._spec} cannot be the gradient of a {self._spec}: match its shape and dtype"
        )
    self._grad = gradient


def _set_data(self: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data: expected a tensor, got {type(data).__name__}")
    if isinstance(data._data, Boxed) != isinstance(self._data, Boxed):
        raise RuntimeError("data: a tensor cannot enter or leave vmap this way: pass it in, or return it")
    old, resized = self._node, (data.shape, data.dtype) != (self.shape, self.dtype)
    if old is not None and resized and (old.call.op is not LEAF or not data.is_floating_point()):
        raise RuntimeError(f"data: a {self._spec} that requires grad cannot become a {data._spec}: detach() it first")
    self._spec, self._data, self._origin = data._spec, data._data, None
    data._data.root.aliased = True
    if old is not None and resized:
        self._node = leaf(self)
        self._node.hooks = old.hooks


def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: differentiate.Tensors | None = None,
) -> None:
    """Add this tensor's gradient with respect to each leaf to that leaf's `grad`."""
    differentiate.backward(self, gradient, retain_graph, create_graph, inputs)


def register_hook(self: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook` with this tensor's gradient in every backward pass. A tensor that it returns replaces that."""
    node = node_of(self)
    if node is None:
        raise RuntimeError("register_hook: this tensor does not require grad, so it never gets a gradient")
    if node.hooks is None:
        node.hooks = {}
    handle = RemovableHandle(node.hooks, hook)
    retained_at, keeping = vars(self).get("_retained", (None, None))
    if retained_at is node:  # what is retained is the gradient after all hooks
        node.hooks[keeping.id] = node.hooks.pop(keeping.id)
    return handle


def retain_grad(self: Tensor) -> None:
    """Fill `grad` for this tensor too, although it is not a leaf."""
    reference = weakref.ref(self)

    def keep(gradient: Tensor) -> None:
        if (tensor := reference()) is not None:
            tensor._grad = gradient.clone() if tensor._grad is None else tensor._grad + gradient

    node = node_of(self)
    old, handle = vars(self).get("_retained", (None, None))
    if node is None or (node.call.op is not LEAF and node is not old):
        vars(self)["_retained"], _retaining[id(self)] = (node, register_hook(self, keep)), self
        if handle is not None:
            handle.remove()


def follow_write(base: Tensor) -> None:
    """A write has given a tensor and its views new nodes. The gradients that they retain are of their new values."""
    if not _retaining:
        return
    for tensor in list(_retaining.values()):
        if tensor is base or (tensor._origin is not None and tensor._origin.base is base):
            retain_grad(tensor)


def detach_(self: Tensor) -> Tensor:
    """Forget this tensor's history."""
    self._node = self._origin = None
    return self


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """What older programs call `data.detach().requires_grad_(requires_grad)`. Every tensor is an instance.

    As in PyTorch, `volatile` has no effect.
    """

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: expected a tensor, got {type(data).__name__}: use autoflow.tensor()")
        return data.detach().requires_grad_(requires_grad)


MEMBERS = {
    "requires_grad": property(_requires_grad, requires_grad_),  # type: ignore[arg-type]
    "grad": property(_grad, _set_grad, lambda self: _set_grad(self, None)),
    "grad_fn": property(_grad_fn),
    "is_leaf": property(lambda self: _grad_fn(self) is None, doc="Whether no recorded op made this tensor."),
    "data": property(
        lambda self: self.detach(), _set_data, doc="This tensor's memory and version, without its history."
    ),
    **{method.__name__: method for method in (backward, detach_, register_hook, requires_grad_, retain_grad)},
}
