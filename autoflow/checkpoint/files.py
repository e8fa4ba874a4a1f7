"""`save` and `load`."""

from __future__ import annotations

import contextlib
import os
from typing import Any, BinaryIO

from autoflow.checkpoint import container, structure
from autoflow.checkpoint.atomic import File, replacing
from autoflow.checkpoint.reading import BadFile
from autoflow.core.devices import Device, require_cpu

_ZIP = b"PK\x03\x04"
_START_BYTES = 32
_LEAST_BYTES = 10
"""The size of a safetensors file that holds nothing."""
_LOOKALIKES = {
    b"\x80": "is a bare pickle, or in PyTorch's format from before 1.6: load it there and torch.save() it again",
    b"version https://git-lfs": "is a Git LFS pointer, not the weights: fetch them with `git lfs pull`",
}


def save(obj: Any, f: File) -> None:
    """Write nested dicts, lists and tuples of tensors, arrays, numbers, strings and None to a path or a binary file.

    The result is a safetensors file. A path is replaced in one step, so a kill or a full disk leaves the previous
    file whole. Of a Module, an optimizer or a scheduler, save the `state_dict()`.
    """
    contents, metadata = structure.encode(obj)
    with replacing(f) as stream:
        container.write(stream, contents, metadata)


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read what `save` wrote, a plain safetensors file or a PyTorch checkpoint, whichever its content shows it to be.

    Nothing in the file is ever run, whatever `weights_only` says, and every tensor comes to the CPU. A file that is
    truncated, corrupt, newer or unsafe raises ValueError.
    """
    if isinstance(map_location, str | Device):
        require_cpu("load", map_location)
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        try:
            return _read(stream)
        except BadFile as error:
            raise ValueError(f"load: {getattr(stream, 'name', 'the file')} {error}") from None


def _read(stream: BinaryIO) -> Any:
    origin, start = stream.tell(), stream.read(_START_BYTES)
    size = stream.seek(0, os.SEEK_END) - origin
    stream.seek(origin)
    if container.recognises(start):
        return structure.decode(container.Reader(stream, size))
    if start.startswith(_ZIP):
        from autoflow.checkpoint import pytorch  # zipfile is slow to import

        return pytorch.read(stream, size)
    if size < _LEAST_BYTES:
        raise BadFile(f"is truncated: it has only {size} bytes")
    known = (cause for magic, cause in _LOOKALIKES.items() if start.startswith(magic))
    raise BadFile(next(known, f"is corrupt, or neither safetensors nor a PyTorch checkpoint: it begins {start!r}"))
