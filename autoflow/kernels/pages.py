"""Aligned memory from the system."""

import contextlib
import ctypes
import mmap
from typing import Any

import numpy as np

LINE_BYTES = 64
_HUGE_PAGE_BYTES = 2 << 20


def reserve(nbytes: int) -> tuple[object, int]:
    """Uninitialised memory that starts a cache line: the object that keeps it alive, and its address.

    On Linux, large blocks ask for huge pages. A product walks down columns, which would otherwise touch a
    new page with every row.
    """
    memory: Any
    if nbytes < _HUGE_PAGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        memory, alignment = np.empty(nbytes + LINE_BYTES, np.uint8), LINE_BYTES
    else:
        memory, alignment = mmap.mmap(-1, nbytes + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE), _HUGE_PAGE_BYTES
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    skipped = -start % alignment
    if isinstance(memory, mmap.mmap):
        with contextlib.suppress(OSError):  # a kernel built without them
            memory.madvise(mmap.MADV_HUGEPAGE, skipped, nbytes // alignment * alignment)
    return memory, start + skipped


def word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def copy(target: int, source: int, nbytes: int) -> None:
    ctypes.memmove(target, source, nbytes)
