"""The DataLoader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from autoflow.ops.random import Generator, randint
from autoflow.utils.data.collation import default_collate, default_convert
from autoflow.utils.data.dataset import IterableDataset, Sample
from autoflow.utils.data.fetching import Fetcher
from autoflow.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, require_count
from autoflow.utils.data.workers import Workers


class _Pass(Iterator[Any]):
    """One epoch's batches, with the loader's length."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[Sample]):
    """A data set's samples in batches. Each pass over it is an epoch.

    With `num_workers`, that many processes fetch batches ahead, each with a stream of its own for autoflow's,
    NumPy's and Python's random numbers, new in every epoch. A TensorDataset needs none, and starts none.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.prefetch_factor = 2 if prefetch_factor is None else prefetch_factor
        require_count(self, 0, num_workers=num_workers)
        require_count(self, batch_size=1 if batch_size is None else batch_size, prefetch_factor=self.prefetch_factor)
        streams = isinstance(dataset, IterableDataset)
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        for wrong, problem in (
            (orders > 1, "shuffle, sampler and batch_sampler each decide the order: give one of them"),
            (orders and streams, "an IterableDataset has its own order: drop shuffle, sampler and batch_sampler"),
            (batch_sampler is not None and (batch_size != 1 or drop_last), "batch_sampler alone sets the sizes"),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
            (timeout < 0, f"timeout={timeout} must not be negative"),
        ):
            if wrong:
                raise ValueError(f"DataLoader: {problem}")
        if sampler is None and not streams:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset if sampler is None else sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator, self.pin_memory = batch_size, drop_last, generator, pin_memory
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self._idle_workers: Workers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("dataset", "sampler", "batch_size", "drop_last") and name in vars(self):
            raise ValueError(f"DataLoader: its batches are planned already, so {name} cannot change: make a new one")
        super().__setattr__(name, value)

    def _order(self) -> Any:
        return next(order for order in (self.batch_sampler, self.sampler, self.dataset) if order is not None)

    def __len__(self) -> int:
        return len(self._order())

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self, self._batches())

    def _batches(self) -> Iterator[Any]:
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        indices = None if isinstance(self.dataset, IterableDataset) else self._order()
        if self.num_workers and not fetcher.gathers:
            return self._from_workers(fetcher, indices, int(randint(2**62, (), generator=self.generator)))
        return fetcher.stream() if indices is None else map(fetcher.fetch, indices)

    def _from_workers(self, fetcher: Fetcher, indices: Iterable[Any] | None, seed: int) -> Iterator[Any]:
        workers, self._idle_workers = self._idle_workers, None
        workers = workers or Workers(fetcher, self.num_workers, self.worker_init_fn, self.multiprocessing_context)
        try:
            yield from workers.epoch(indices, seed, self.prefetch_factor, self.timeout)
            if self.persistent_workers:  # only after a whole epoch, when they owe no replies
                self._idle_workers = workers
        finally:
            if self._idle_workers is not workers:
                workers.close()


__all__ = ["DataLoader"]
