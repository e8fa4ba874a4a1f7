"""The sampler that gives each process of a job its own samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized
from typing import Any

from autoflow.ops.random import Generator, randperm
from autoflow.utils.data.sampler import Sampler


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. Some are repeated, or with `drop_last` left out, to make the shares equal.

    `num_replicas` and `rank` are by default those of the job that `distributed.init` joined.
    """

    _group: Any = None
    """Set by `distributed.init`, which lies above this package."""

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, shuffle: bool = True,
        seed: int = 0, drop_last: bool = False,
    ) -> None:  # fmt: skip
        if self._group is None and None in (num_replicas, rank):
            raise ValueError("DistributedSampler: call distributed.init() first, or give num_replicas and rank")
        self.num_replicas = self._group.size if num_replicas is None else num_replicas
        self.rank = self._group.rank if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: rank={self.rank} must be from 0 to {self.num_replicas - 1}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (0 if drop_last else self.num_replicas - 1)) // self.num_replicas
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Without this, every epoch has the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(count, generator=generator).tolist() if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples


__all__ = ["DistributedSampler"]
