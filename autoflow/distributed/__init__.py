"""Data-parallel training: several processes, started by `mpiexec`, that average their gradients."""

from autoflow.distributed.group import Group, current_group, init
from autoflow.distributed.synchronizing import Synchronizer, synchronize

__all__ = ["Group", "Synchronizer", "current_group", "init", "synchronize"]
