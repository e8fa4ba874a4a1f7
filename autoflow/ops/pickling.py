"""Copying and pickling tensors."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from autoflow.core import arrays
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


def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError(
            f"deepcopy: this tensor is the result of {self.grad_fn.op}, with a history: detach() it first"
        )
    result = memo[id(self)] = _rebuilt(type(self), self.detach().clone(), self.requires_grad)
    vars(result).update(copy.deepcopy(_attributes(self), memo))
    result.grad = None if self.grad is None else self.grad.detach().clone()
    return result


MEMBERS = {"__reduce_ex__": _reduce, "__copy__": _copy, "__deepcopy__": _deepcopy}
