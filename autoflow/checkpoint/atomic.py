"""Replacing a file in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

File = str | os.PathLike[str] | BinaryIO
"""A path, or a file that is open in binary mode."""


@contextlib.contextmanager
def replacing(file: File) -> Iterator[BinaryIO]:
    """A stream whose contents take a path's place once they are all on the disk. An open file is passed through."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    target = Path(os.path.realpath(file))  # a link stays a link
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with target.open("wb") as stream:
            yield stream
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist: create that first")
    partial = target.with_name(f".{target.name:.40}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
