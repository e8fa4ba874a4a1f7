"""The elements of string tensors.

An element is an 8-byte handle to bytes in one table, so the kernels that move numbers move strings too, and equal
strings have equal handles. Kernels cannot count references. So the memory that holds handles is tracked, and the table
drops what none of it mentions: whenever it has doubled, and when the last such memory goes.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autoflow.core.dtypes import string

if TYPE_CHECKING:
    from autoflow.core.op import Call, Op
    from autoflow.core.spec import Spec
    from autoflow.core.storage import Holder, Storage

_ENTRY_BYTES = 128
"""Roughly what the table spends on a string besides its bytes."""
_SLACK_BYTES = 1 << 20

_COMPARISONS = {"eq", "ne"}
_MOVES = {"cat", "copy", "flip", "full", "put", "put_", "take", "where", "write"}
"""The primitives that never look into an element."""
_SELECTORS = {"condition", "indices"}
"""Their operands that choose elements."""


class _Table:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.handles: dict[bytes, int] = {}
        self.values: dict[int, bytes] = {}
        self.memories: dict[weakref.ref[Storage], int] = {}
        """The size in bytes of each memory that holds handles."""
        self._unused = itertools.count()
        self._allowance = _SLACK_BYTES
        """By how many bytes the table may grow before it is swept."""

    def track(self, storage: Storage, nbytes: int) -> None:
        with self.lock:
            self.memories[weakref.ref(storage, self._untrack)] = nbytes

    def _untrack(self, reference: weakref.ref[Storage]) -> None:
        with self.lock:
            del self.memories[reference]
            if not self.memories:
                self.sweep()

    def intern(self, value: bytes) -> int:
        handle = self.handles.get(value)
        if handle is None:
            handle = self.handles[value] = next(self._unused)
            self.values[handle] = value
            self._allowance -= len(value) + _ENTRY_BYTES
        return handle

    def sweep_if_grown(self) -> None:
        if self._allowance < 0:
            self.sweep()

    def sweep(self) -> None:
        """Memory that is yet to be filled may seem to mention a string, which then only lives longer."""
        held = [(reference(), nbytes) for reference, nbytes in self.memories.copy().items()]
        contents = b"".join(ctypes.string_at(memory.address, size) for memory, size in held if memory and memory.block)
        mentioned = self.values.keys() & np.frombuffer(contents, string.numpy).tolist()
        self.values = {handle: self.values[handle] for handle in mentioned}
        self.handles = {value: handle for handle, value in self.values.items()}
        self._allowance = _SLACK_BYTES + len(contents) + sum(len(value) + _ENTRY_BYTES for value in self.handles)


_table = _Table()


def store(values: Sequence[bytes], handles: np.ndarray, storage: Storage) -> None:
    """Fill `handles`, an array over the whole of a new storage, with those of `values`."""
    with _table.lock:
        _table.track(storage, handles.nbytes)
        handles.reshape(-1)[:] = list(map(_table.intern, values))
        _table.sweep_if_grown()


def values_of(handles: np.ndarray) -> np.ndarray:
    """The `bytes` objects that handles stand for, in a read-only array of the same shape."""
    values = np.fromiter(map(_table.values.__getitem__, handles.ravel().tolist()), object, handles.size)
    values.flags.writeable = False
    return values.reshape(handles.shape)


def track(call: Call, holders: Sequence[Holder]) -> None:
    """Keep alive the strings that a call puts in its results."""
    for spec, holder in zip(call.outputs, holders[len(call.inputs) :], strict=True):
        if spec.dtype is string:
            _table.track(holder, spec.nbytes)


def check(op: Op, inputs: Sequence[Spec | None], outputs: Sequence[Spec] = ()) -> bool:
    """Refuse a primitive that would compute on handles, or mix them with numbers. Say whether a result has strings."""
    if not any(spec is not None and spec.dtype is string for spec in (*inputs, *outputs)):
        return False
    if op.lower is not None:
        if op.name not in _MOVES | _COMPARISONS:
            raise TypeError(f"{op}: not defined on strings, which can be moved, and compared by == and !=")
        elements = [spec for name, spec in itertools.zip_longest(op.operands, inputs) if name not in _SELECTORS]
        for spec in filter(None, (*elements, *(outputs if op.name in _MOVES else ()))):
            if spec.dtype is not string:
                raise TypeError(f"{op}: cannot mix strings and {spec.dtype.name}: convert the values of tolist()")
    return any(spec.dtype is string for spec in outputs)
