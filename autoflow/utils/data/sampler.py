"""The orders in which samples are visited."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from autoflow.core import dtypes
from autoflow.ops.creation import as_tensor
from autoflow.ops.random import Generator, rand, randint, randperm

Index = TypeVar("Index", covariant=True)


def require_count(owner: object, least: int = 1, **counts: Any) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < least:
            raise ValueError(f"{type(owner).__name__}: {name}={count!r} must be an integer of at least {least}")


class Sampler(Generic[Index]):
    """The indices of one epoch. A subclass defines `__iter__`, and `__len__` if it can."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__(): define one")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices at random, by default each of them once."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if not len(data_source):
            raise ValueError("RandomSampler: the data set is empty, so there is nothing to shuffle")
        require_count(self, num_samples=self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _draw(self) -> list[int]:
        if self.replacement:  # in pieces, since an endless stream is often asked for as a huge count
            return randint(len(self.data_source), (1024,), generator=self.generator).tolist()
        return randperm(len(self.data_source), generator=self.generator).tolist()

    def __iter__(self) -> Iterator[int]:
        endless = itertools.chain.from_iterable(iter(self._draw, []))
        return itertools.islice(endless, self.num_samples)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return map(self.indices.__getitem__, randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a probability in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        require_count(self, num_samples=num_samples)
        self.weights = as_tensor(weights, dtypes.float64).detach()
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator
        values = self.weights.numpy()
        if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError("WeightedRandomSampler: expected a vector of finite weights, none of them negative")
        if (possible := np.count_nonzero(values)) < (1 if replacement else num_samples):
            raise ValueError(f"WeightedRandomSampler: cannot draw {num_samples} indices from {possible} with a weight")

    def __iter__(self) -> Iterator[int]:
        weights = self.weights.numpy()
        count = self.num_samples if self.replacement else len(weights)
        uniform = rand(count, dtype=dtypes.float64, generator=self.generator).numpy()
        if self.replacement:
            bounds = np.cumsum(weights)
            return iter(np.searchsorted(bounds / bounds[-1], uniform, side="right").tolist())
        # A race of exponential clocks, whose rates are the weights.
        with np.errstate(divide="ignore", invalid="ignore"):
            return iter(np.argsort(-np.log1p(-uniform) / weights)[: self.num_samples].tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices, in lists of `batch_size`. The last may be shorter, unless it is dropped."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        require_count(self, batch_size=batch_size)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        indices, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip
