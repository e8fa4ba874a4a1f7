"""Tables of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.ops.creation import empty
from autoflow.ops.embedding import embedding, embedding_bag, padding_row


class _Table(Module):
    _shown = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, max_norm: float | None = None,
        norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False, _weight: Tensor | None = None,
        _freeze: bool = False, device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if _weight is not None and _weight.shape != shape:
            raise ValueError(f"Embedding: the weight is {tuple(_weight.shape)}, but must be {shape}")
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *settings: Any, **named: Any) -> Self:
        """A layer over an existing table. The other arguments are the constructor's, after the sizes."""
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: got {tuple(embeddings.shape)}: give one row for each index")
        return cls(*embeddings.shape, *settings, _weight=embeddings, **named).requires_grad_(not freeze)  # type: ignore[misc]

    def reset_parameters(self) -> None:
        """Draw the starting values again."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])


class Embedding(_Table):
    """Looks up a learned vector for each index. The one at `padding_idx` starts as zeros, and is not trained."""

    def forward(self, input: Tensor) -> Tensor:
        return embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the learned vectors of each bag of indices; see `functional.embedding_bag`."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False, _weight: Tensor | None = None,
        include_last_offset: bool = False, padding_idx: int | None = None,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *settings, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return embedding_bag(
            input, self.weight, offsets, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse,
            per_sample_weights, self.include_last_offset, self.padding_idx,
        )  # fmt: skip


__all__ = ["Embedding", "EmbeddingBag"]
