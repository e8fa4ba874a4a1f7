"""Sharing memory with other libraries through DLPack.

NumPy makes and consumes the capsules. It has no bfloat16, so that passes through it as uint16.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.tensor import Tensor

_CPU = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_TYPE_FIELD = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where dlpack.h puts the type code, which the number of bits follows, in each kind of capsule."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: object, old: int, new: int) -> bool:
    """Change the type code of a capsule of 16-bit elements, and say whether it had the old one."""
    name = _name_of(capsule)
    if name not in _TYPE_FIELD:
        raise ValueError("from_dlpack: this capsule has been consumed, or holds no tensor: export the tensor again")
    field = (ctypes.c_uint8 * 2).from_address(_pointer_in(capsule, name) + _TYPE_FIELD[name])
    matches = tuple(field) == (old, 16)
    if matches:
        field[0] = new
    return matches


class _Producer:
    """Stands between NumPy and the source of a capsule."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options) if hasattr(self.source, "__dlpack__") else self.source
        self.is_bfloat16 = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's CPU array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    if not hasattr(ext_tensor, "__dlpack__") and type(ext_tensor).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack: a {type(ext_tensor).__name__} does not speak DLPack: copy it with tensor()")
    producer = _Producer(ext_tensor)
    array = np.from_dlpack(producer)
    return arrays.from_numpy(array.view(dtypes.bfloat16.numpy) if producer.is_bfloat16 else array)


def _export(self: Tensor, **options: Any) -> Any:
    if self.dtype is dtypes.string:
        raise BufferError("dlpack: DLPack has no strings: use tolist() or tobytes()")
    if self.requires_grad:
        raise BufferError("dlpack: this tensor requires grad, and other libraries record none: detach() it first")
    array = arrays.export(self)
    if self.dtype is not dtypes.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


MEMBERS = {"__dlpack__": _export, "__dlpack_device__": lambda self: _CPU}
