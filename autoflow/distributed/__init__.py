"""Data-parallel training: several processes, started by `mpiexec`, that average their gradients."""

from autoflow.distributed.group import Group, current_group, init
from autoflow.distributed.sharding import Shard, shards
from autoflow.distributed.synchronizing import Synchronizer, synchronize

__all__ = ["Group", "Shard", "Synchronizer", "current_group", "init", "shards", "synchronize"]
