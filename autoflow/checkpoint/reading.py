"""What the readers of all formats share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import IO, Any, TypeVar

import numpy as np

from autoflow.core.sizes import MOST_DIMENSIONS, Shape

Value = TypeVar("Value")

MOST_HEADER_BYTES = 100_000_000
"""The limit on all that is not tensor data. It is also that of safetensors' own reader."""
_CHUNK_BYTES = 1 << 22
_MOST_ELEMENTS = 1 << 59
"""So that counts of bytes fit 64 bits."""
_PROVOKED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError, EOFError, Warning)


class BadFile(ValueError):
    """Says what is wrong with a file, in words that follow its name."""


@contextlib.contextmanager
def parsing(part: str) -> Iterator[None]:
    """Report what malformed content provokes as corruption of that part of the file."""
    try:
        yield
    except BadFile:
        raise
    except _PROVOKED as error:
        raise BadFile(f"is corrupt: {part} is malformed ({type(error).__name__}: {error!s:.200})") from None


def of_type(kind: type[Value], value: object) -> Value:
    """A file can put any value in any place, and give a Namespace the attributes of any other."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def as_sizes(sizes: Any) -> Shape:
    """Strides, offsets or counts that a file declares."""
    if len(sizes) > MOST_DIMENSIONS or not all(type(size) is int and 0 <= size < _MOST_ELEMENTS for size in sizes):
        raise ValueError(f"expected at most {MOST_DIMENSIONS} sizes, none negative or absurd")
    return tuple(sizes)


def as_shape(sizes: Any) -> Shape:
    """A shape that a file declares. That of an empty or an expanded tensor is not bounded by the file's size."""
    if math.prod(filter(None, shape := as_sizes(sizes))) >= _MOST_ELEMENTS:
        raise ValueError(f"no tensor has the shape {shape}")
    return shape


def raw_bytes(array: np.ndarray) -> np.ndarray:
    """An array's bytes in row-major order. They are its own if it is contiguous."""
    return np.ravel(array).view(np.uint8)


def fill(array: np.ndarray, stream: IO[bytes]) -> None:
    """Read a contiguous array's bytes, in pieces so that they are never in memory twice."""
    remaining = raw_bytes(array).data
    while remaining:
        piece = stream.read(min(len(remaining), _CHUNK_BYTES))
        if not piece:
            raise BadFile(f"is truncated: a tensor lacks its last {len(remaining):,} bytes")
        remaining[: len(piece)] = piece
        remaining = remaining[len(piece) :]
