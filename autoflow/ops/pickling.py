"""Copying and pickling tensors."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autoflow.core import arrays
from autoflow.core.spec import dense
from autoflow.core.storage import shifted
from autoflow.core.tensor import Tensor, wrap


def _rebuilt(kind: type[Tensor], values: np.ndarray | Tensor, requires_grad: bool) -> Tensor:
    source = values if isinstance(values, Tensor) else arrays.copy_of(values)
    return wrap(source._spec, source._data, kind).requires_grad_(requires_grad)


def _attributes(tensor: Tensor) -> dict[str, Any]:
    """What users have set on a tensor, without autograd's own notes."""
    return {name: value for name, value in vars(tensor).items() if name not in ("_retained", "_idle_hooks")}


def _reduce(self: Tensor, protocol: int) -> tuple[Any, ...]:
    return _rebuilt, (type(self), arrays.peek(self).copy(), self.requires_grad), _attributes(self) or None


def _copy(self: Tensor) -> Tensor:
    return _rebuilt(type(self), self.detach(), self.requires_grad)


def _whole(tensor: Tensor) -> Tensor:
    """All the memory that a tensor looks into, as a vector."""
    storage = tensor._data.root
    arrays.ready(tensor)
    nbytes = storage.block.capacity if storage.block else byte_bounds(storage.owner)[1] - storage.address
    return wrap(dense((nbytes // tensor.element_size(),), tensor.dtype), storage)


def _in_copied_memory(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """The same view of a copy of a tensor's memory. One `deepcopy` copies each memory once."""
    storage = tensor._data.root
    if storage not in memo:
        memo[storage] = _whole(tensor).clone()._data
        memo[storage].aliased = True
    return wrap(tensor._spec, shifted(memo[storage], tensor._data.offset))


def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError(
            f"deepcopy: this tensor is the result of {self.grad_fn.op}, with a history: detach() it first"
        )
    # As in PyTorch, plain tensors that shared memory still do, and each Parameter gets its own.
    may_share = type(self) is Tensor and self._data.root.aliased
    values = _in_copied_memory(self, memo) if may_share else self.detach().clone()
    result = memo[id(self)] = _rebuilt(type(self), values, self.requires_grad)
    vars(result).update(copy.deepcopy(_attributes(self), memo))
    if (gradient := self.grad) is not None:
        result.grad = copy.deepcopy(gradient if gradient.is_leaf else gradient.detach(), memo)
    return result


MEMBERS = {"__reduce_ex__": _reduce, "__copy__": _copy, "__deepcopy__": _deepcopy}
