"""The in-place forms of views, such as `unsqueeze_`: they change how a tensor sees its memory, and no value."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

from autoflow.autograd.modes import grad_mode
from autoflow.autograd.node import node_of
from autoflow.core.tensor import Origin, Proxy, Tensor, wrap
from autoflow.ops import views


def _has_views(tensor: Tensor) -> bool:
    """Whether a live view would rebuild its history from this tensor. The search is slow, and seldom reached."""
    may_have = tensor._origin is None and tensor._data.root.aliased and tensor.is_floating_point()
    return may_have and any(isinstance(holder, Origin) for holder in gc.get_referrers(tensor))


def _in_place(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    name = f"{view.__name__}_"

    @functools.wraps(view)
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(self, Proxy) or _has_views(self) or (self.requires_grad and self.is_leaf):
            raise RuntimeError(
                f"{name}: this tensor is symbolic, has views, or is a leaf that requires grad: use {view.__name__}()"
            )
        before = wrap(self._spec, self._data)
        before._node, before._origin = node_of(self), self._origin
        with grad_mode(True):  # the tensor keeps its history, whatever the mode
            after = view(before, *args, **kwargs)
        self._spec, self._data, self._node, self._origin = after._spec, after._data, after._node, after._origin
        return self

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{view.__name__}`, in place."
    return method


MEMBERS = {f"{view.__name__}_": _in_place(view) for view in (views.squeeze, views.t, views.transpose, views.unsqueeze)}
MEMBERS |= dict.fromkeys(["swapaxes_", "swapdims_"], MEMBERS["transpose_"])
