"""Share out a DataLoader's batches among the ranks."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autoflow.core.tensor import Tensor
from autoflow.distributed.group import current_group
from autoflow.func.containers import leaves
from autoflow.ops.random import get_rng_state
from autoflow.utils.data import DataLoader, DistributedSampler, IterableDataset
from autoflow.utils.data.workers import seed_everything

_FEWEST_SAMPLES = 2
"""Batch norm cannot take one sample, so a batch too small to give each rank two goes whole to them all."""


class Shard(NamedTuple):
    """One rank's part of a batch."""

    batch: Any
    samples: float
    """How many of the whole batch's samples it stands for."""
    weight: float
    """The factor for its mean loss that makes the ranks' average gradient that of the whole batch."""


def _size_of(batch: Any) -> int:
    return next((len(leaf) for leaf in leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim), 1)


def _random_states() -> list[int]:
    numpy: Any = np.random.get_state()
    return [*get_rng_state().tolist(), *random.getstate()[1], *numpy[1].tolist(), numpy[2]]


def shards(loader: DataLoader[Any]) -> Iterator[Shard]:
    """One epoch of a loader: this rank's part of each batch. A rank fetches only its own samples.

    Rank 0 decides the batches. The others are seeded afresh from its random state, which is thus all that a
    checkpoint needs.
    """
    group = current_group()
    if group.size == 1:
        return (Shard(batch, _size_of(batch), 1.0) for batch in loader)
    if loader.batch_sampler is None or isinstance(loader.dataset, IterableDataset):
        raise TypeError("shards: to share out its batches among ranks, the data needs indices and a batch size")
    if isinstance(getattr(loader.batch_sampler, "sampler", None), DistributedSampler):
        raise TypeError("shards: with a DistributedSampler only rank 0's share would be used: drop the sampler")
    batches, states = group.broadcast(([] if group.rank else list(loader.batch_sampler), _random_states()))
    if group.rank:
        seed_everything(int(np.random.default_rng([group.rank, *states]).integers(2**63)))
    parts, counts = [], []
    for batch in batches:
        is_shared = len(batch) >= _FEWEST_SAMPLES * group.size
        parts.append(batch[group.rank :: group.size] if is_shared else batch)
        counts.append(len(parts[-1]) if is_shared else len(batch) / group.size)
    own = copy.copy(loader)
    own.batch_sampler, own.generator, own.persistent_workers, own._idle_workers = parts, None, False, None
    return (
        Shard(part, count, count * group.size / len(batch))
        for part, count, batch in zip(own, counts, batches, strict=True)
    )
