"""From a list of samples to one batch of tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.tensor import Tensor
from autoflow.ops.creation import as_tensor
from autoflow.ops.joining import stack


def is_array(value: Any) -> bool:
    return (hasattr(value, "__array__") or hasattr(value, "__dlpack__")) and not isinstance(value, str | bytes)


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def _like(model: Any, parts: Any) -> Any:
    """New parts in the container that `model` is. A plain tuple becomes a list."""
    if isinstance(model, MutableMapping):
        container = copy.copy(model)
        container.update(parts)
        return container
    return type(model)(*parts) if hasattr(model, "_fields") else parts


def _require_equal(what: str, values: Sequence[Any]) -> None:
    for number, value in enumerate(values):
        if value != values[0]:
            raise RuntimeError(
                f"default_collate: sample {number} has {what} {value} but sample 0 has {values[0]}: "
                "make them agree, or give the DataLoader a collate_fn that pads them"
            )


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, keeping their structure of tuples, lists and mappings.

    Tensors, numbers and any arrays with `__array__` or DLPack become tensors. Strings stay as they are.
    """
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        tensors = [default_convert(sample) for sample in batch]
        _require_equal("shape", [tuple(tensor.shape) for tensor in tensors])
        return stack(tensors)
    if isinstance(first, int | float | np.generic):
        return as_tensor(batch, dtypes.float64 if isinstance(first, float) else None)
    if is_array(first):
        values = [as_array(sample) for sample in batch]
        _require_equal("shape", [value.shape for value in values])
        return arrays.copy_of(np.stack(values))
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        _require_equal("length", [len(sample) for sample in batch])
        return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])
    raise TypeError(f"default_collate: cannot batch a {type(first).__name__}: give the DataLoader a collate_fn")


def default_convert(data: Any) -> Any:
    """One sample, with tensors in place of its arrays of numbers."""
    if isinstance(data, Tensor | str | bytes):
        return data
    if is_array(data):
        array = as_array(data)
        return data if array.dtype.kind in "OSU" else as_tensor(array)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    return _like(data, [default_convert(part) for part in data]) if isinstance(data, Sequence) else data


__all__ = ["default_collate", "default_convert"]
