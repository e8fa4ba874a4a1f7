"""Blobs: flat memory with a precision and a layout, as inference engines and cameras exchange it."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from autoflow.boundary.buffers import bytes_of, checked_shape
from autoflow.core import arrays, dtypes
from autoflow.core.dtypes import DType
from autoflow.core.errors import ClosedError
from autoflow.core.sizes import Shape
from autoflow.core.spec import dense
from autoflow.core.tensor import Tensor, wrap


class Precision(enum.Enum):
    """How a Blob stores an element. Q78 is fixed point: an int16 that counts 256ths."""

    FP32, FP16, BF16, Q78, I16, U8, I8, I32, I64 = range(9)

    @property
    def dtype(self) -> DType:
        """The dtype of the elements in memory."""
        return _DTYPES[self]


_DTYPES = {
    Precision.FP32: dtypes.float32, Precision.FP16: dtypes.float16, Precision.BF16: dtypes.bfloat16,
    Precision.Q78: dtypes.int16, Precision.I16: dtypes.int16, Precision.U8: dtypes.uint8, Precision.I8: dtypes.int8,
    Precision.I32: dtypes.int32, Precision.I64: dtypes.int64,
}  # fmt: skip
_Q78_ONE = 256


class Layout(enum.Enum):
    """The order of a Blob's dimensions in memory, slowest first. ANY is row-major, at any rank."""

    ANY, SCALAR, C, NC, CN, HW, CHW, NCHW, NHWC, OIHW, NCDHW, NDHWC = range(12)

    @property
    def order(self) -> Shape | None:
        """The axes of `dims` as they lie in memory, or None for ANY."""
        if self is Layout.ANY:
            return None
        letters = "" if self is Layout.SCALAR else self.name
        return tuple(map(sorted(letters, key="NOCIDHW".index).index, letters))


@dataclass(frozen=True, init=False)
class TensorDesc:
    """What a Blob holds. `dims` are in N, C, H, W order whatever the layout, which orders memory only."""

    precision: Precision
    dims: Shape
    layout: Layout

    def __init__(self, precision: Precision, dims: Sequence[int], layout: Layout) -> None:
        if not isinstance(precision, Precision) or not isinstance(layout, Layout):
            raise TypeError(f"TensorDesc: expected a Precision and a Layout, got {precision!r} and {layout!r}")
        dims, order = checked_shape("TensorDesc", dims), layout.order
        if order is not None and len(order) != len(dims):
            raise ValueError(f"TensorDesc: {layout.name} has {len(order)} dimensions, got {dims}: ANY takes any number")
        vars(self).update(precision=precision, dims=dims, layout=layout)


def _count(desc: TensorDesc) -> int:
    if not isinstance(desc, TensorDesc):
        raise TypeError(f"Blob: expected a TensorDesc, got {type(desc).__name__}")
    return math.prod(desc.dims)


def _as_elements(desc: TensorDesc, memory: Any) -> np.ndarray:
    needed, raw = _count(desc) * desc.precision.dtype.itemsize, bytes_of("Blob", memory)
    if raw.size != needed:
        raise ValueError(f"Blob: {desc.precision.name}{list(desc.dims)} takes {needed} bytes, got {raw.size}")
    return raw.view(desc.precision.dtype.numpy)


def _copied(desc: TensorDesc, data: Any) -> Tensor:
    if isinstance(data, bytes | bytearray | memoryview):
        data = _as_elements(desc, data)
    values = (arrays.peek(data) if isinstance(data, Tensor) else np.asarray(data)).reshape(-1)
    if values.size != _count(desc):
        raise ValueError(f"Blob: dims {desc.dims} hold {_count(desc)} elements, got {values.size}")
    flat = arrays.copy_of(values, desc.precision.dtype)
    if not flat.is_floating_point() and (lost := values[arrays.peek(flat) != values]).size:
        raise ValueError(f"Blob: {desc.precision.name} is stored as {flat.dtype.name}, which cannot hold {lost[0]}")
    return flat


class Blob:
    """Memory that a TensorDesc describes: zeros, or a copy of `data`, given as elements or bytes in memory order."""

    _flat: Tensor | None

    def __init__(self, desc: TensorDesc, data: Any = None) -> None:
        self._desc = desc
        self._flat = _copied(desc, np.broadcast_to(0, _count(desc)) if data is None else data)

    @classmethod
    def wrap(cls, desc: TensorDesc, memory: Any) -> Blob:
        """A Blob that shares a contiguous buffer of exactly its size, and keeps it alive.

        `memory` may also be an integer address. The caller then answers for its size and its lifetime.
        """
        if isinstance(memory, int | np.integer):
            if isinstance(memory, bool) or not 0 < memory < 2**64:
                raise ValueError(f"Blob: {memory} is not an address")
            memory = (ctypes.c_char * (_count(desc) * desc.precision.dtype.itemsize)).from_address(int(memory))
        elements = _as_elements(desc, memory)
        if not arrays.is_shareable(elements):
            raise ValueError(
                f"Blob: the memory is not aligned to {elements.itemsize} bytes: Blob(desc, data) copies it"
            )
        blob = cls.__new__(cls)
        blob._desc, blob._flat = desc, arrays.from_numpy(elements)
        return blob

    @property
    def desc(self) -> TensorDesc:
        """The precision, dimensions and layout."""
        return self._desc

    def size(self) -> int:
        """The number of elements."""
        return _count(self._desc)

    def _memory(self, op: str) -> Tensor:
        if self._flat is None:
            raise ClosedError(f"{op}: this Blob has been closed")
        return self._flat

    @contextlib.contextmanager
    def rmap(self) -> Iterator[np.ndarray]:
        """A `with` block with the elements as a read-only flat array, in memory order."""
        array = arrays.export(self._memory("rmap"))
        array.flags.writeable = False
        yield array

    @contextlib.contextmanager
    def wmap(self) -> Iterator[np.ndarray]:
        """Like `rmap`, but writable until the block ends. It raises the version of tensors that share the memory."""
        flat = self._memory("wmap")
        if flat._data.read_only:
            raise ValueError("wmap: this Blob wraps read-only memory: use rmap(), or Blob(desc, data) for a copy")
        array = arrays.export(flat)
        flat._data.version += 1
        try:
            yield array
        finally:
            array.flags.writeable = False

    def tensor(self) -> Tensor:
        """A tensor of shape `dims` that shares the memory. Q78 gives a float32 copy."""
        flat, desc = self._memory("tensor"), self._desc
        flat._data.aliased = True
        shared = wrap(dense(desc.dims, flat.dtype, desc.layout.order), flat._data)
        return shared.to(dtypes.float32) / _Q78_ONE if desc.precision is Precision.Q78 else shared

    def close(self) -> None:
        """Drop this Blob's hold on the memory. Tensors and arrays that share it stay valid."""
        self._flat = None

    def __enter__(self) -> Self:
        self._memory("with")
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Blob {self._desc.precision.name}{list(self._desc.dims)} {self._desc.layout.name}>"
