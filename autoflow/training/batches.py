"""Whatever `fit` is given as data, as batches for the model."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from autoflow.core.dtypes import DType, int8, int16, int32, uint8
from autoflow.core.tensor import Tensor
from autoflow.ops.random import Generator
from autoflow.utils.data import DataLoader, IterableDataset, RandomSampler, TensorDataset, default_convert

DEFAULT_BATCH_SIZE = 32


def _as_dataset(data: Any) -> Any:
    if isinstance(data, tuple | list) and all(isinstance(default_convert(part), Tensor) for part in data):
        return TensorDataset(*default_convert(data)) if data else []
    is_array = hasattr(data, "__array__")
    if hasattr(data, "__getitem__") and not is_array and not isinstance(data, tuple | dict | str):
        return data
    kind = f"{type(data).__module__}.{type(data).__name__}".removeprefix("builtins.")
    raise TypeError(f"fit: expected (inputs, targets) as arrays, a Dataset or autoflow's DataLoader, got a {kind}")


def training_loader(data: Any, batch_size: int | None, shuffle: bool | None) -> DataLoader[Any]:
    """A setting of None takes its default, or whatever a DataLoader has."""
    if not isinstance(data, DataLoader):
        return as_loader(data, batch_size, not isinstance(data, IterableDataset) if shuffle is None else shuffle)
    shuffles = isinstance(data.sampler, RandomSampler)
    for name, given, own in ("batch_size", batch_size, data.batch_size), ("shuffle", shuffle, shuffles):
        if given not in (None, own):
            raise ValueError(f"fit: {name}={given}, but the DataLoader has {own}: drop one")
    return data


def as_loader(data: Any, batch_size: int | None, shuffle: bool = False) -> DataLoader[Any]:
    if isinstance(data, DataLoader):
        return data
    dataset = _as_dataset(data)
    if isinstance(dataset, Sized) and not len(dataset):
        raise ValueError("fit: the data has no samples")
    return DataLoader(dataset, batch_size or DEFAULT_BATCH_SIZE, shuffle)


def count_of(loader: DataLoader[Any]) -> int | None:
    """How many batches an epoch has, if that is known."""
    try:
        return len(loader)
    except TypeError:
        return None


def generators_of(loader: DataLoader[Any]) -> list[Generator]:
    owners = loader, loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)
    return [found for owner in owners if isinstance(found := getattr(owner, "generator", None), Generator)]


def converted(value: Any, dtype: DType) -> Any:
    """A tensor, or lists and dicts of them, with the floating-point ones in a dtype."""
    if isinstance(value, Tensor):
        return value.to(dtype) if value.dtype is not dtype and value.is_floating_point() else value
    if type(value) is dict:
        return {key: converted(part, dtype) for key, part in value.items()}
    return [converted(part, dtype) for part in value] if type(value) is list else value


def inputs_and_target(batch: Any, dtype: DType) -> tuple[list[Any], Any]:
    """A batch's parts, with floating-point ones in the model's dtype, and integer labels as int64."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(f"fit: each sample must be (input, target) or (input, ..., target), got {batch!r:.60}")
    *inputs, target = converted(list(batch), dtype)
    is_label = isinstance(target, Tensor) and target.dtype in (uint8, int8, int16, int32)
    return inputs, target.long() if is_label else target
