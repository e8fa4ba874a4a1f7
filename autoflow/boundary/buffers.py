"""Tensors to and from raw bytes and arrays that the caller owns."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import MOST_DIMENSIONS, Shape
from autoflow.core.tensor import Tensor

_OFFSET = np.dtype("<u8")
_LONGEST_VARINT = 10


def copy_to(self: Tensor, array: np.ndarray) -> np.ndarray:
    """Fill and return an array of this tensor's shape and dtype. Strings go into an array of objects."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"copy_to: expected a NumPy array, got {type(array).__name__}")
    values = arrays.peek(self)
    if (array.shape, array.dtype.name) != (values.shape, values.dtype.name):
        raise ValueError(
            f"copy_to: a {self._spec} does not fit an array of {array.dtype.name}{list(array.shape)}: "
            f"pass one of {values.dtype.name}{list(values.shape)}"
        )
    np.copyto(array, values)
    return array


def buffer(self: Tensor) -> memoryview:
    """The bytes of a contiguous tensor, without a copy."""
    if self.dtype is dtypes.string:
        raise TypeError("buffer: a string tensor's bytes do not lie in one place: use tobytes() for a copy")
    if not self._spec.is_contiguous:
        raise ValueError(f"buffer: a {self._spec} with strides {self.stride()} is not contiguous: call contiguous()")
    return arrays.export(self).reshape(-1).view(np.uint8).data


def tobytes(self: Tensor) -> bytes:
    """The elements in row-major order.

    Strings give a table of one 8-byte offset each, counted from the table's end, and then for each its
    length as a varint and its bytes.
    """
    values = arrays.peek(self)
    if self.dtype is not dtypes.string:
        return values.tobytes()
    entries = [_varint(len(value)) + value for value in values.flat]
    offsets = np.fromiter(itertools.accumulate(map(len, entries), initial=0), _OFFSET, len(entries))
    return b"".join([offsets.tobytes(), *entries])


def from_bytes(data: Any, dtype: DType, shape: Sequence[int]) -> Tensor:
    """A copy of the tensor that `tobytes` gave as `data`, which may be any contiguous buffer."""
    dtype, shape = dtypes.checked(dtype, "from_bytes"), checked_shape("from_bytes", shape)
    raw, needed = bytes_of("from_bytes", data), math.prod(shape) * dtype.itemsize
    if raw.size < needed or (raw.size > needed and dtype is not dtypes.string):
        raise ValueError(f"from_bytes: a {dtype.name}{list(shape)} needs {needed} bytes, got {raw.size}")
    if dtype is dtypes.string:
        values = _strings(raw[:needed].view(_OFFSET).tolist(), raw[needed:].tobytes())
        return arrays.of_strings(np.array(values, object).reshape(shape))
    return arrays.copy_of((raw if dtype is dtypes.bool else raw.view(dtype.numpy)).reshape(shape), dtype)


def checked_shape(op: str, sizes: Sequence[int]) -> Shape:
    shape = tuple(map(operator.index, sizes))
    if min(shape, default=0) < 0 or len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"{op}: no tensor has shape {shape}: use at most {MOST_DIMENSIONS} sizes, none negative")
    if math.prod(filter(None, shape)) >= 2**59:  # even with no elements, its strides in bytes must fit 64 bits
        raise ValueError(f"{op}: no tensor has shape {shape}: the sizes are too large")
    return shape


def bytes_of(op: str, memory: Any) -> np.ndarray:
    """A contiguous buffer as an array of bytes that shares it."""
    try:
        return np.frombuffer(memory, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise type(error)(f"{op}: {error}: give bytes, or an array from numpy.ascontiguousarray()") from None


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first, with the top bit set on all but the last."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _span(body: bytes, offset: int) -> tuple[int, int]:
    """Where the string whose length stands at `offset` starts and ends."""
    length = 0
    for count, byte in enumerate(body[offset : offset + _LONGEST_VARINT]):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            start = offset + count + 1
            if start + length <= len(body):
                return start, start + length
            break
    raise ValueError(f"from_bytes: offset {offset} does not lead to a string within the {len(body)} bytes of strings")


def _strings(offsets: Sequence[int], body: bytes) -> list[bytes]:
    """The strings must tile `body`: overlapping ones could take far more memory than the input does."""
    found, end = {}, 0
    for offset in sorted(set(offsets)):
        if offset != end:
            raise ValueError(f"from_bytes: offset {offset} is not where a string starts: expected {end}")
        start, end = _span(body, offset)
        found[offset] = body[start:end]
    if end != len(body):
        raise ValueError(f"from_bytes: the strings end after {end} bytes, but {len(body)} follow the offsets")
    return [found[offset] for offset in offsets]


MEMBERS = {method.__name__: method for method in (buffer, copy_to, tobytes)}
