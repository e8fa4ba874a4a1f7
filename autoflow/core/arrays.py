"""Crossing between tensors and NumPy arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from autoflow.core import dtypes, strings
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape
from autoflow.core.spec import Spec, dense, strided
from autoflow.core.state import settle
from autoflow.core.storage import NEVER_COMPUTED, Export, Storage, address_of, borrow
from autoflow.core.tensor import Proxy, Tensor, wrap
from autoflow.hot import hot

_STRING_KINDS = "OSTU"
"""NumPy's kinds of dtype that can hold strings."""


class _Memory:
    """What NumPy needs to see a tensor's memory as an array, and a reference that keeps the memory alive."""

    __slots__ = ("__array_interface__", "keeper")

    @hot
    def __init__(self, tensor: Tensor, keeper: object, /) -> None:
        self.keeper, self.__array_interface__ = keeper, _interface(tensor._spec).copy()
        self.__array_interface__["data"] = tensor._data.address, tensor._data.root.read_only


@functools.lru_cache(1024)
def _interface(spec: Spec) -> dict[str, Any]:
    size = spec.dtype.itemsize
    typestr = "=u2" if spec.dtype is dtypes.bfloat16 else spec.dtype.numpy.str
    return {
        "version": 3,
        "shape": tuple(spec.shape),
        "strides": tuple(s * size for s in spec.strides),
        "typestr": typestr,
    }


@hot
def ready(tensor: Tensor, /) -> Any:
    """The address of a tensor's first element, once everything deferred has run."""
    if isinstance(tensor, Proxy):
        raise TypeError(f"a {type(tensor).__name__} has no value to read here")
    settle(tensor._data)
    address = tensor._data.address
    if address is None:
        raise RuntimeError(NEVER_COMPUTED)
    return address


@hot
def _elements(tensor: Tensor, keeper: object, /) -> np.ndarray:
    elements, dtype = np.asarray(_Memory(tensor, keeper)), tensor._spec.dtype
    return elements.view(dtype.numpy) if dtype is dtypes.bfloat16 else elements


def peek(tensor: Tensor) -> np.ndarray:
    """An array over a tensor's memory, for the library to read and drop at once. Users get `export`'s.

    Strings come as a read-only array of `bytes` objects, which is a copy.
    """
    ready(tensor)
    elements = _elements(tensor, tensor._data)
    return strings.values_of(elements) if tensor._spec.dtype is dtypes.string else elements


def export(tensor: Tensor) -> np.ndarray:
    """An array that shares a tensor's memory, and may be kept and written. Strings come as from `peek`."""
    ready(tensor)
    return peek(tensor) if tensor.dtype is dtypes.string else _elements(tensor, Export(tensor._data.root))


def allocated(spec: Spec) -> tuple[Tensor, np.ndarray]:
    """A new tensor, and an array over its memory through which the caller fills it at once."""
    tensor = wrap(spec, Storage().allocate(spec.capacity))
    return tensor, _elements(tensor, tensor._data)


def copy_of(array: np.ndarray, dtype: DType | None = None) -> Tensor:
    """A new contiguous tensor with an array's values. It is filled at once, even under `jit`."""
    if dtype is dtypes.string or array.dtype.kind in _STRING_KINDS:
        return of_strings(array, dtype)
    tensor, elements = allocated(_spec_of_copy(array.shape, dtype, array.dtype))
    if elements.dtype is array.dtype:
        elements[...] = array
    else:
        with np.errstate(all="ignore"):
            elements[...] = array
    return tensor


@functools.lru_cache(1024)
def _spec_of_copy(shape: Shape, wanted: DType | None, given: np.dtype) -> Spec:
    return dense(shape, wanted or dtypes.named(given.name))


def of_strings(data: Any, dtype: DType | None = None) -> Tensor:
    """A new tensor of `bytes` and `str`, given alone, in nested lists or in an array."""
    if dtype not in (None, dtypes.string):
        raise TypeError(f"tensor: expected numbers for a tensor of {dtype}, got {data!r:.80}")
    objects = np.array(data, object)  # NumPy's own string dtypes drop trailing zero bytes
    tensor, handles = allocated(dense(objects.shape, dtypes.string))
    strings.store(list(map(_as_bytes, objects.flat)), handles, tensor._data)
    return tensor


def _as_bytes(value: object) -> bytes:
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError("tensor: the rows differ in length: pad them to one shape")
    if not isinstance(value, str | bytes):
        raise TypeError(f"tensor: expected only numbers, or only bytes and str, got {value!r:.80}")
    return value.encode() if isinstance(value, str) else bytes(value)


@functools.lru_cache(1024)
def _shareable(shape: Shape, byte_strides: Shape, dtype: np.dtype) -> Spec | None:
    if dtype.kind in _STRING_KINDS:
        return None
    element = dtypes.named(dtype.name)
    if not dtype.isnative or any(stride < 0 or stride % element.itemsize for stride in byte_strides):
        return None
    return strided(shape, element, [stride // element.itemsize for stride in byte_strides])


def is_shareable(array: np.ndarray) -> bool:
    spec = _shareable(array.shape, array.strides, array.dtype)
    return spec is not None and not address_of(array) % spec.dtype.itemsize


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor that shares an array's memory.

    Memory that strides cannot describe (reversed, byte-swapped or misaligned) is refused: `tensor()` copies it.
    """
    return _sharing(array)


@hot
def _sharing(array: np.ndarray, /) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}: use autoflow.tensor()")
    spec, address = _shareable(array.shape, array.strides, array.dtype), address_of(array)
    if spec is None or address % spec.dtype.itemsize:
        raise ValueError(
            "from_numpy: cannot share objects, or reversed, byte-swapped or misaligned memory: copy it with tensor()"
        )
    return wrap(spec, borrow(array, address, not array.flags.writeable))
