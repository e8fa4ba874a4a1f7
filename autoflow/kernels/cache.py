"""Object code on disk, in files named by a hash of everything that shaped it.

An entry is run as code, so only the user's own are trusted. The least recently used go when the folder is full.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import tempfile
import time
from pathlib import Path

import llvmlite

from autoflow.kernels import target

MOST_BYTES = 128 << 20

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DISK_BLOCK_BYTES = 4096
_OURS = re.compile(r"[0-9a-f]{32}\.(o|\w+\.part)")
"""Entries, and what a killed writer leaves. The folder may hold the user's other files too."""
_IMPORTED_AT = time.time_ns()

_room = 0
"""How much this process may write before it measures the folder again."""


@functools.cache
def folder() -> Path:
    if chosen := os.environ.get("AUTOFLOW_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("autoflow", appauthor=False)


def has_changed(path: str | Path) -> bool:
    """Whether a source file has been written since the import."""
    return _IMPORTED_AT < os.stat(path).st_ctime_ns <= time.time_ns()


@functools.cache
def file_digest(path: str | Path) -> str:
    """A hash of a source file. If the file has changed since the import, the code in memory may be the old one's.

    The hash is then one that no other process will have.
    """
    source = Path(path).read_bytes()
    return hashlib.sha256(os.urandom(16) if has_changed(path) else source).hexdigest()


@functools.cache
def _toolchain() -> str:
    """The kernel sources, the compilers and the processor. Numba is identified without importing it."""
    numba = importlib.util.find_spec("numba")
    assert numba is not None and numba.origin is not None
    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(numba.origin).with_name("_version.py")]
    return repr((list(map(file_digest, sources)), llvmlite.__version__, target.TRIPLE, target.CPU, target.FEATURES))


def key_of(description: str) -> str:
    return hashlib.sha256((_toolchain() + description).encode()).hexdigest()[:32]


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user, or the administrator, can have written a file. Windows keeps user folders private."""
    return os.name == "nt" or (
        status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


def read(key: str) -> bytes | None:
    """The stored code, or None if it is absent, damaged or open to other users."""
    path = folder() / f"{key}.o"
    try:
        with path.open("rb") as file:
            entry = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _DISK_BLOCK_BYTES


def _keep_newest(nbytes: int) -> None:
    files = []
    for path in folder().iterdir():
        with contextlib.suppress(OSError):  # another process is at work here too
            if _OURS.fullmatch(path.name):
                files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        nbytes -= _on_disk(status.st_size)
        if nbytes < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def write(key: str, code: bytes) -> None:
    """Store code atomically. A disk that refuses only costs a compilation in the next process."""
    global _room
    entry = _checksum(key, code) + code
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if _room < _on_disk(len(entry)):
            _room = MOST_BYTES // 8
            _keep_newest(MOST_BYTES - _room)
        _room -= _on_disk(len(entry))
        descriptor, unfinished = tempfile.mkstemp(".part", f"{key}.", folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(unfinished, folder() / f"{key}.o")
        finally:
            Path(unfinished).unlink(missing_ok=True)
