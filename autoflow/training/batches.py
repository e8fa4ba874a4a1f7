"""Whatever `fit` is given as data, as batches for this rank."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from autoflow.core import dtypes
from autoflow.core.tensor import Tensor
from autoflow.distributed import Group
from autoflow.ops.random import Generator, get_rng_state
from autoflow.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_convert
from autoflow.utils.data.collation import is_array
from autoflow.utils.data.workers import seed_everything

DEFAULT_BATCH_SIZE = 32


def _as_dataset(data: Any) -> Any:
    if isinstance(data, tuple | list) and len(data) > 1 and all(map(is_array, data)):
        return TensorDataset(*default_convert(list(data)))
    if isinstance(data, Dataset) or (hasattr(data, "__getitem__") and not is_array(data) and type(data) is not tuple):
        return data
    raise TypeError(
        f"fit: expected (inputs, targets) as arrays, a Dataset or a DataLoader, got a {type(data).__name__}"
    )


def as_loader(data: Any, batch_size: int, shuffle: bool) -> DataLoader[Any]:
    if isinstance(data, DataLoader):
        return data
    dataset = _as_dataset(data)
    if isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset) and not len(dataset):
        raise ValueError("fit: the data has no samples")
    return DataLoader(dataset, batch_size, shuffle and not isinstance(dataset, IterableDataset))


def count_of(loader: DataLoader[Any]) -> int | None:
    """How many batches an epoch has, if that is known."""
    try:
        return len(loader)
    except TypeError:
        return None


def generators_of(loader: DataLoader[Any]) -> list[Generator]:
    owners = loader, loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)
    return [found for owner in owners if isinstance(found := getattr(owner, "generator", None), Generator)]


def converted(value: Any, dtype: dtypes.DType) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if value.dtype is not dtype and value.is_floating_point() else value
    return {key: converted(part, dtype) for key, part in value.items()} if type(value) is dict else value


def inputs_and_target(batch: Any, dtype: dtypes.DType) -> tuple[list[Any], Any]:
    """A batch's parts, with floating-point ones in the model's dtype, and integer labels as int64."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(f"fit: each sample must be (input, target) or (input, ..., target), got {batch!r:.60}")
    *inputs, target = [converted(part, dtype) for part in batch]
    is_label = isinstance(target, Tensor) and target.dtype.kind == dtypes.Kind.INTEGER
    return inputs, target.long() if is_label else target


def size_of(batch: Any) -> int:
    while isinstance(batch, tuple | list | dict) and len(batch):
        batch = next(iter(batch.values())) if isinstance(batch, dict) else batch[0]
    return len(batch) if isinstance(batch, Tensor) and batch.ndim else 1


def shards(loader: DataLoader[Any], group: Group) -> Iterator[tuple[Any, float, float]]:
    """One epoch: this rank's part of each batch, the samples that it stands for, and its weight in the ranks' average.

    Rank 0 decides the batches. The others take their random numbers from its state, so that state is all to resume.
    """
    if group.size == 1:
        return ((batch, size_of(batch), 1.0) for batch in loader)
    if loader.batch_sampler is None or isinstance(loader.dataset, IterableDataset):
        raise TypeError("fit: to share out its batches among ranks, the data needs indices and a batch size")
    order: Iterable[list[Any]] = [] if group.rank else loader.batch_sampler
    batches, position = group.broadcast((list(order), get_rng_state().tolist()))
    if group.rank:
        seed_everything(int.from_bytes(position) + group.rank)
    own = copy.copy(loader)
    own.generator, own._idle_workers = None, None
    own.batch_sampler, sizes = [], []
    for batch in batches:
        is_shared = len(batch) >= 2 * group.size  # batch norm cannot take one sample, so all ranks do a tiny batch
        own.batch_sampler.append(batch[group.rank :: group.size] if is_shared else batch)
        sizes.append(len(own.batch_sampler[-1]) if is_shared else len(batch) / group.size)
    return ((part, size, size * group.size / len(batch)) for part, size, batch in zip(own, sizes, batches, strict=True))
