"""How one process turns indices, or a stream, into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import arrays
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.utils.data.collation import default_collate
from autoflow.utils.data.dataset import Subset, TensorDataset
from autoflow.utils.data.sampler import BatchSampler


def _reads_as(dataset: Any, kind: type[Any]) -> bool:
    """Whether a data set is of this kind, with no subclass's own way to fetch samples."""
    return getattr(type(dataset), "__getitem__", None) is kind.__getitem__ and not hasattr(dataset, "__getitems__")


def _underlying(dataset: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
    while _reads_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    return dataset, indices


def _is_plain_rows(dataset: Any) -> bool:
    """Whether the samples are rows of tensors that need no gradient."""
    source, _ = _underlying(dataset, [])
    if _reads_as(source, TensorDataset):
        return not any(tensor.requires_grad for tensor in source.tensors)
    return _reads_as(source, Tensor) and not source.requires_grad


@composite(differentiable=False)
def _gather_batch(indices: Tensor, *tensors: Tensor) -> list[Tensor]:
    return [tensor[indices] for tensor in tensors]


class Fetcher:
    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], batched: bool, batch_size: int | None, drop_last: bool
    ) -> None:
        self.dataset, self.collate, self.batched = dataset, collate, batched
        self.batch_size, self.drop_last = batch_size, drop_last
        self.gathers = batched and collate is default_collate and _is_plain_rows(dataset)
        """Whether a batch is one op."""

    def fetch(self, indices: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[indices])
        source, indices = _underlying(self.dataset, indices)
        if self.gathers and (rows := np.array(indices)).ndim == 1 and rows.dtype.kind == "i":
            if isinstance(source, Tensor):
                return source[rows]
            return list(apply(_gather_batch, (arrays.from_numpy(rows), *source.tensors)))
        if fetch_all := getattr(source, "__getitems__", None):
            return self.collate(fetch_all(indices))
        return self.collate([source[index] for index in indices])

    def stream(self) -> Iterator[Any]:
        if self.batch_size is None:
            return map(self.collate, self.dataset)
        return map(self.collate, BatchSampler(self.dataset, self.batch_size, self.drop_last))
