"""Copies in another dtype or another order in memory, and the way out to Python and NumPy."""

from __future__ import annotations

import ctypes
import enum
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import arrays, dtypes, ir, spec
from autoflow.core.devices import Device, require_cpu
from autoflow.core.dtypes import DType
from autoflow.core.op import Op
from autoflow.core.sizes import Shape
from autoflow.core.spec import Role, Spec
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops.batching import with_leading_axis


class MemoryFormat(enum.Enum):
    """An order of dimensions in memory."""

    contiguous_format = enum.auto()
    channels_last = enum.auto()
    preserve_format = enum.auto()

    def order(self, like: Spec) -> Shape:
        if self is MemoryFormat.preserve_format:
            return tuple(range(like.ndim)) if like.overlaps else like.order
        if self is MemoryFormat.channels_last and like.ndim != 4:
            raise RuntimeError(f"channels_last: expected 4 dimensions, got {tuple(like.shape)}")
        return spec.channels_last(4) if self is MemoryFormat.channels_last else tuple(range(like.ndim))


class TensorLayout(enum.Enum):
    """How a tensor is stored. There is no sparse layout."""

    strided = enum.auto()


def _infer_copy(x: Spec, *, dtype: DType, order: Shape | None) -> Spec:
    return x.fresh(dtype) if order is None else spec.dense(x.shape, dtype, order)


def _lower_copy(builder: ir.Builder, out: ir.View, x: ir.View, **_: Any) -> None:
    builder.copy(out, x)


_copy = Op("copy", _infer_copy, _lower_copy, lambda g: g, batch=with_leading_axis)


def copy_in_order(input: Tensor, order: Shape | None, dtype: DType | None = None) -> Tensor:
    return apply(_copy, (input,), (dtype or input._spec.dtype, order))


def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy in memory of its own. Gradients flow through it."""
    return copy_in_order(input, memory_format and memory_format.order(input._spec))


def is_contiguous(self: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
    """Whether the elements fill their memory in row-major order, or in the format given."""
    if memory_format is MemoryFormat.channels_last:
        return self.ndim == 4 and self._spec.is_laid_out(spec.channels_last(4))
    return self._spec.is_contiguous


def contiguous(self: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """This tensor if it `is_contiguous`, and otherwise a copy that is."""
    return self if is_contiguous(self, memory_format) else copy_in_order(self, memory_format.order(self._spec))


def to(
    self: Tensor,
    *targets: DType | Device | str | Tensor | bool | None,
    dtype: DType | None = None,
    device: Device | str | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """This tensor in a dtype, or in another tensor's, copied only if need be. The only device is the CPU."""
    flags = 0
    for target in targets:
        if isinstance(target, Tensor):
            dtype = target.dtype
        elif isinstance(target, (Device, str)):
            device = target
        elif isinstance(target, bool):
            copy, flags = target if flags else copy, flags + 1  # the first is `non_blocking`
        elif target is not None:
            dtype = target
    if device is not None and getattr(device, "type", device) != "cpu":  # spares the usual call the parsing
        require_cpu("to", device)
    old = self._spec
    dtype = old.dtype if dtype is None else dtypes.checked(dtype, "to")
    order = memory_format and memory_format.order(old)
    if dtype is old.dtype and old.role == Role.TENSOR and not copy and (order is None or old.is_laid_out(order)):
        return self
    return copy_in_order(self, order, dtype)


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor in another's dtype."""
    return to(self, other.dtype)


def cpu(self: Tensor) -> Tensor:
    """This tensor, which is on the CPU already."""
    return self


def cuda(self: Tensor, *device: Any, **options: Any) -> Tensor:
    """Raise, since autoflow runs on the CPU."""
    return to(self, "cuda")


def _converter(dtype: DType) -> Any:
    def convert(self: Tensor) -> Tensor:
        return (
            self if self._spec.dtype is dtype and self._spec.role == Role.TENSOR else copy_in_order(self, None, dtype)
        )

    convert.__doc__ = f"This tensor as {dtype.name}."
    return convert


def _require_untracked(x: Tensor) -> None:
    if local.state.grad_enabled and not isinstance(x, Proxy) and x.requires_grad:
        raise RuntimeError("numpy: this tensor requires grad, and NumPy records none: use detach().numpy()")


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """An array that shares this tensor's memory."""
    if not force:
        _require_untracked(self)
    return arrays.export(self)


def _as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    _require_untracked(self)
    return np.array(arrays.peek(self) if copy else arrays.export(self), dtype, copy=copy)


_C_TYPES: dict[DType, Any] = {
    dtypes.float32: ctypes.c_float,
    dtypes.float64: ctypes.c_double,
    dtypes.int64: ctypes.c_int64,
}


def item(self: Tensor) -> Any:
    """The one element, as a Python number."""
    described = self._spec
    if described.ndim and not isinstance(self, Proxy) and described.numel != 1:
        raise RuntimeError(f"item: a {described} is not one number: reduce it, for instance with sum(), any() or all()")
    address = arrays.ready(self)
    if described.role == Role.NUMBER:
        return address
    c_type = _C_TYPES.get(described.dtype)
    return c_type.from_address(address).value if c_type else arrays.peek(self).item()


def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return arrays.peek(self).tolist()


def _index(self: Tensor) -> int:
    if self.is_floating_point() or self.numel() != 1:
        raise TypeError(f"index: a {self._spec} cannot stand for one integer")
    return int(item(self))


_SHORTHANDS = {
    "bool": dtypes.bool, "byte": dtypes.uint8, "char": dtypes.int8, "short": dtypes.int16, "int": dtypes.int32,
    "long": dtypes.int64, "half": dtypes.float16, "bfloat16": dtypes.bfloat16, "float": dtypes.float32,
    "double": dtypes.float64,
}  # fmt: skip

MEMBERS = {
    **{name: _converter(dtype) for name, dtype in _SHORTHANDS.items()},
    **{method.__name__: method for method in (contiguous, cpu, is_contiguous, item, numpy, to, tolist, type_as)},
    "_copy_in_order": copy_in_order,
    "cuda": cuda,
    "layout": TensorLayout.strided,
    "__array__": _as_array,
    "__array_wrap__": lambda self, array, context=None, return_scalar=False: arrays.copy_of(np.asarray(array)),
    "__bool__": lambda self: bool(item(self)),
    "__float__": lambda self: float(item(self)),
    "__int__": lambda self: int(item(self)),
    "__index__": _index,
}

__all__ = ["clone"]
