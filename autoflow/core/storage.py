"""Memory, its recycling, and the holders through which tensors reach it."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from autoflow.hot import hot
from autoflow.kernels import pages

_SLACK_BYTES = 64 << 20
"""Idle blocks up to this total are kept when a request finds none of its size."""
_SHELF_BYTES, _SHELF_BLOCKS = 512 << 20, 1024
"""The most that is kept idle of any one size."""
NEVER_COMPUTED = "this tensor has no value: an error stopped the jit call that was to compute it"

_DATA_FIELD = object.__basicsize__


@hot
def address_of(array: np.ndarray, /) -> int:
    """`array.ctypes.data` in a fifth of the time: NumPy's ABI puts the pointer right after the object's header."""
    return pages.word_at(id(array) + _DATA_FIELD)


def capacity_for(nbytes: int) -> int:
    """Round a size up, by an eighth at most, so that similar requests share blocks."""
    step = max(pages.LINE_BYTES, (1 << nbytes.bit_length()) >> 4)
    return max(step, nbytes + -nbytes % step)


_shelves: dict[int, list[_Block]] = collections.defaultdict(list)
_staggers = itertools.cycle(range(0, 4096, 5 * pages.LINE_BYTES))


class _Block:
    __slots__ = ("address", "capacity", "memory", "room", "shelf")

    def __init__(self, capacity: int) -> None:
        if capacity >= 1 << 14:
            _release_idle(capacity)
        # Large arrays all start a page; staggered, the operands of a loop do not compete for cache sets.
        stagger = next(_staggers) if capacity >= 1 << 16 else 0
        try:
            self.memory, start = pages.reserve(capacity + stagger)
        except (MemoryError, OSError, OverflowError):
            raise MemoryError(f"cannot allocate {capacity:,} bytes for a tensor") from None
        self.address, self.capacity = start + stagger, capacity
        self.shelf, self.room = _shelves[capacity], min(_SHELF_BLOCKS, _SHELF_BYTES // capacity)


def _release_idle(wanted: int) -> None:
    """Give back as much idle memory as is about to be taken, so that the total follows the peak in use."""
    shelves = list(_shelves.items())
    excess = min(wanted, sum(capacity * len(shelf) for capacity, shelf in shelves) - _SLACK_BYTES)
    for capacity, shelf in shelves:
        while excess > 0 and shelf:
            del shelf[:1]
            excess -= capacity


class Storage:
    """A tensor's memory. Under `jit` it has no address until the op that fills it has run.

    What every op reads lies in slots. The other attributes seldom leave their class's default.
    """

    __slots__ = ("__dict__", "__weakref__", "address", "aliased", "block", "owner", "saved_at", "shared", "version")

    offset = 0
    failed = False
    """Whether an error stopped the op that was to fill it."""
    read_only = False
    exports = 0
    savers_copy: Storage | None = None
    """The values as they were when the memory was exported, for the nodes that had saved them."""
    twins: Iterable[Storage] = ()
    """Copies that stand in for views of this memory. While one lives, neither may be written."""

    @hot
    def __init__(self, /) -> None:
        self.address: Any = None
        self.block: _Block | None = None
        self.owner: object = None
        """The outside object that the memory belongs to, if any."""
        self.aliased = False
        """Whether a second tensor has ever used this memory."""
        self.version = 0
        """Rises with every write through any tensor."""
        self.saved_at = -1
        """The version that autograd last saved."""
        self.shared = False
        """Whether code that versions cannot see, such as NumPy's, can reach the memory, or writes are restricted."""

    @property
    @hot
    def root(self, /) -> Storage:
        return self

    @hot
    def allocate(self, capacity: int, /) -> Storage:
        shelf = _shelves[capacity]
        block = shelf.pop() if shelf else _Block(capacity)
        self.block, self.address = block, block.address
        return self

    def discard(self) -> None:
        """Forget memory that was never filled."""
        self.block = self.address = None
        self.failed = True

    def as_saved(self, offset: int) -> Holder:
        """What a node that saved this memory, from `offset` bytes in, should read now that it is shared."""
        return shifted(self.savers_copy or self, offset)

    def review_sharing(self) -> None:
        self.shared = bool(self.owner is not None or self.exports or self.savers_copy or self.twins)

    @hot
    def __del__(self, /) -> None:
        block = self.block
        if block is not None and len(block.shelf) < block.room:
            block.shelf.append(block)


class Window:
    """A storage, seen from `offset` bytes in."""

    __slots__ = ("offset", "root")

    @hot
    def __init__(self, root: Storage, offset: int, /) -> None:
        self.root, self.offset = root, offset

    @property
    @hot
    def address(self, /) -> int | None:
        start = self.root.address
        return None if start is None else start + self.offset

    @property
    @hot
    def version(self, /) -> int:
        return self.root.version

    @version.setter
    def version(self, version: int) -> None:
        self.root.version = version

    @property
    @hot
    def shared(self, /) -> bool:
        return self.root.shared

    @property
    @hot
    def failed(self, /) -> bool:
        return self.root.failed

    @property
    @hot
    def saved_at(self, /) -> int:
        return self.root.saved_at

    @saved_at.setter
    def saved_at(self, version: int) -> None:
        self.root.saved_at = version


class Number:
    """A Python number as an operand. Kernels get its value where they would get an address."""

    __slots__ = ("address", "aliased", "saved_at")
    version = offset = 0
    shared = failed = False

    @hot
    def __init__(self, value: float, /) -> None:
        self.address = value

    @property
    def root(self) -> Number:
        return self


Holder = Any
"""A Storage, a Window or a Number: whatever has an `address` to fill a slot of a plan."""


@hot
def shifted(holder: Holder, nbytes: int, /) -> Holder:
    offset = holder.offset + nbytes
    return Window(holder.root, offset) if offset else holder.root


class Snapshot(Storage):
    """A private copy of shared memory. It reports the version of the original, so that writes are still caught."""

    __slots__ = ("original",)

    @hot
    def __init__(self, original: Holder, nbytes: int, capacity: int, /) -> None:
        self.block = self.owner = None
        self.original, self.aliased, self.shared, self.saved_at = original, False, False, -1
        if original.address is None:
            raise RuntimeError(NEVER_COMPUTED)
        pages.copy(self.allocate(capacity).address, original.address, nbytes)

    @property
    @hot
    def version(self, /) -> int:  # type: ignore[override]
        return self.original.version


@hot
def borrow(owner: object, address: int, read_only: bool = False, /) -> Storage:
    """A storage over memory that belongs to `owner`."""
    storage = Storage()
    storage.owner, storage.address, storage.shared = owner, address, True
    if read_only:
        storage.read_only = True
    return storage


class Export:
    """Keeps a storage's memory alive for outside code, and the storage marked as shared meanwhile."""

    def __init__(self, storage: Storage) -> None:
        block = storage.block
        if block is not None:
            block.room = 0  # arrays may outlive the storage, so the block must not be recycled
            if storage.saved_at == storage.version and not storage.shared:
                storage.savers_copy = Storage().allocate(block.capacity)
                pages.copy(storage.savers_copy.address, block.address, block.capacity)
        storage.exports += 1
        storage.shared = True
        self._memory, self._storage = block or storage.owner, weakref.ref(storage)

    def __del__(self) -> None:
        if (storage := self._storage()) is not None:
            storage.exports -= 1
            storage.review_sharing()
