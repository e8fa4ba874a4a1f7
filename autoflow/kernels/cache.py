"""Object code on disk, in files named by a hash of everything that shaped it."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import tempfile
from pathlib import Path

import llvmlite

from autoflow.kernels import target

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def folder() -> Path:
    if chosen := os.environ.get("AUTOFLOW_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("autoflow", appauthor=False)


@functools.cache
def file_digest(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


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


def read(key: str) -> bytes | None:
    """The stored code, or None if it is absent or damaged."""
    try:
        entry = (folder() / f"{key}.o").read_bytes()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Store code atomically. A disk that refuses only costs a compilation in the next process."""
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, unfinished = tempfile.mkstemp(".part", dir=folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(unfinished, folder() / f"{key}.o")
        finally:
            Path(unfinished).unlink(missing_ok=True)
