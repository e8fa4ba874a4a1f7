"""Guard bytes around every buffer."""

import contextlib
import ctypes
from unittest import mock

from autoflow.core import spec
from autoflow.core.state import local
from autoflow.core.storage import Storage, capacity_for

GUARD = b"\xff" * 256
"""NaN in every floating dtype."""


@contextlib.contextmanager
def guarded():
    """Fill new memory and its surroundings with guard bytes, and check that the surroundings keep them."""
    allocate, made = Storage.allocate, []

    def allocate_guarded(storage, capacity):
        size = capacity + 2 * len(GUARD)
        start = allocate(storage, capacity_for(size)).address
        ctypes.memset(start, GUARD[0], size)
        storage.address += len(GUARD)
        made.append((storage.block, start, start + size - len(GUARD)))
        storage.block.room = 0
        return storage

    local.state.scratch = 0  # so that the kernels' scratch is made again, with guards
    exact_capacities = mock.patch.object(spec, "capacity_for", lambda nbytes: max(nbytes, 1))
    with mock.patch.object(Storage, "allocate", allocate_guarded), exact_capacities:
        yield
    for _, *places in made:
        assert [ctypes.string_at(place, len(GUARD)) for place in places] == [GUARD] * 2, "a guard was overwritten"
