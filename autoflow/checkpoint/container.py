"""The safetensors format: the length of a JSON header in 8 bytes, that header, and then each array's bytes.

Arrays are streamed one at a time. The safetensors package would hold a second copy of them in both directions.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from autoflow.checkpoint.reading import MOST_HEADER_BYTES, BadFile, as_shape, as_sizes, fill, parsing, raw_bytes
from autoflow.core import arrays, dtypes
from autoflow.core.sizes import Shape
from autoflow.core.spec import dense
from autoflow.core.tensor import Tensor

METADATA = "__metadata__"
CODES = {
    "bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64", "int8": "I8", "int16": "I16",
    "int32": "I32", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "complex64": "C64",
}  # fmt: skip
"""The format's name for each of NumPy's dtypes."""
_NAMES = {code: name for name, code in CODES.items()}
_PREFIX_BYTES = 8


def write(stream: BinaryIO, contents: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> None:
    """Write little-endian arrays, the widest dtypes first so that each array is aligned."""
    ordered = sorted(contents.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, object] = {METADATA: metadata}
    end = 0
    for name, array in ordered:
        start, end = end, end + array.nbytes
        header[name] = {"dtype": CODES[array.dtype.name], "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _PREFIX_BYTES)
    if len(text) > MOST_HEADER_BYTES:
        raise ValueError(
            f"save: names and plain values take {len(text):,} bytes, over the limit of {MOST_HEADER_BYTES:,}: "
            "put long lists of numbers in tensors"
        )
    stream.write(len(text).to_bytes(_PREFIX_BYTES, "little") + text)
    for _, array in ordered:
        stream.write(raw_bytes(array).data)


def recognises(start: bytes) -> bool:
    """Whether a file that begins like this is in the format."""
    return start[_PREFIX_BYTES:].startswith(b"{")


class _Entry(NamedTuple):
    start: int
    end: int
    shape: Shape
    dtype: np.dtype


def _entry(name: str, fields: Mapping) -> _Entry:
    code, shape, (start, end) = fields["dtype"], as_shape(fields["shape"]), as_sizes(fields["data_offsets"])
    if code not in _NAMES:
        raise BadFile(f"holds {name!r:.80} as {code!s:.20}, which is not supported: convert it to F16, BF16 or F32")
    dtype = dtypes.bfloat16.numpy if code == "BF16" else np.dtype(_NAMES[code])
    if end - start != math.prod(shape) * dtype.itemsize:
        raise BadFile(f"is corrupt: {name!r:.80} is {code}{list(shape)} but has {end - start:,} bytes")
    return _Entry(start, end, shape, dtype)


class Reader:
    """A file of `size` bytes from the stream's position. All of its header is checked before any array is read."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        length = int.from_bytes(stream.read(_PREFIX_BYTES), "little")
        if length > MOST_HEADER_BYTES:
            raise BadFile(f"is corrupt: its header claims {length:,} bytes, over the limit of {MOST_HEADER_BYTES:,}")
        self._stream, self._base = stream, stream.tell() + length
        available = size - _PREFIX_BYTES - length
        if available < 0:
            raise BadFile(f"is truncated: it ends within its header of {length:,} bytes")
        with parsing("its header"):
            header = json.loads(stream.read(length).decode())
            self.metadata: dict[str, str] = dict(header.pop(METADATA, None) or {})
            self.entries = {name: _entry(name, fields) for name, fields in header.items()}
        reached = 0
        for start, end in sorted(entry[:2] for entry in self.entries.values()):
            if start != reached:
                raise BadFile(f"is corrupt: its tensors overlap or leave a gap at byte {min(start, reached):,}")
            reached = end
        if reached != available:
            cause = "truncated" if available < reached else "corrupt"
            raise BadFile(f"is {cause}: its header lists {reached:,} bytes of tensors, and {available:,} follow")

    def _fill(self, name: str, array: np.ndarray) -> np.ndarray:
        self._stream.seek(self._base + self.entries[name].start)
        fill(array, self._stream)
        return array

    def array(self, name: str) -> np.ndarray:
        entry = self.entries[name]
        return self._fill(name, np.empty(entry.shape, entry.dtype))

    def tensor(self, name: str) -> Tensor:
        entry = self.entries[name]
        try:
            dtype = dtypes.named(entry.dtype.name)
        except TypeError as error:
            raise BadFile(f"holds {name!r:.80}, but {error}") from None
        tensor, elements = arrays.allocated(dense(entry.shape, dtype))
        self._fill(name, elements)
        return tensor
