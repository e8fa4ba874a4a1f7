"""Attention with several heads."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from autoflow.core import dtypes
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, differ
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.linear import Linear
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.ops.arithmetic import where
from autoflow.ops.attention import attention_weights, scaled_dot_product_attention, without_hidden
from autoflow.ops.creation import empty
from autoflow.ops.dropout import dropout
from autoflow.ops.joining import cat
from autoflow.ops.padding import pad
from autoflow.ops.products import linear


def _allowing(name: str, mask: Tensor, *shapes: Shape) -> Tensor:
    """A mask as `scaled_dot_product_attention` reads it, where True means the opposite."""
    if all(differ(mask.shape, shape) for shape in shapes) or mask.dtype.kind == dtypes.Kind.INTEGER:
        expected = " or ".join(map(str, shapes))
        raise RuntimeError(f"MultiheadAttention: {name} is a {mask._spec}: expected booleans or floats of {expected}")
    return mask if mask.is_floating_point() else ~mask


def _both(first: Tensor, second: Tensor) -> Tensor:
    """One mask with the effect of two. It is boolean only if both are."""
    if first.is_floating_point():
        return first + second if second.is_floating_point() else where(second, first, -math.inf)
    return _both(second, first) if second.is_floating_point() else first & second


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with `num_heads` heads, and projects the result.

    Inputs are (L, N, E), or with `batch_first` (N, L, E), or (L, E). A boolean mask is True where attention is
    *not* allowed, and a float one is added to the scores. A query with every key masked attends to nothing.
    """

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, add_bias_kv: bool = False,
        add_zero_attn: bool = False, kdim: int | None = None, vdim: int | None = None, batch_first: bool = False,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def add(name: str, present: bool, *shape: int) -> None:
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)) if present else None)

        joint = embed_dim == self.kdim == self.vdim
        for letter, size in zip("qkv", (embed_dim, self.kdim, self.vdim), strict=True):
            add(f"{letter}_proj_weight", not joint, embed_dim, size)
        add("in_proj_weight", joint, 3 * embed_dim, embed_dim)
        add("in_proj_bias", bias, 3 * embed_dim)
        add("bias_k", add_bias_kv, 1, 1, embed_dim)
        add("bias_v", add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        starts: list[tuple[Callable[[Tensor], Tensor], list[Any]]] = [
            (init.xavier_uniform_, [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight, self.in_proj_weight]),
            (init.xavier_normal_, [self.bias_k, self.bias_v]),
            (init.zeros_, [self.in_proj_bias, self.out_proj.bias]),
        ]
        for fill, parameters in starts:
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        joint, bias = self.in_proj_weight, self.in_proj_bias
        if joint is not None and query is key is value:
            return list(linear(query, joint, bias).chunk(3, -1))
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def _with_added_keys(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values of (N, length, E), followed by the learned one and by zeros, if this layer has those."""
        if learned is not None:
            x = cat([x, learned.expand(x.shape[0], 1, -1)], 1)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _heads(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """The projections of batched inputs, each as (N, heads, length, head_dim)."""
        q, k, v = (x if self.batch_first else x.transpose(0, 1) for x in self._projected(query, key, value))
        parts = q, self._with_added_keys(k, self.bias_k), self._with_added_keys(v, self.bias_v)
        return [part.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for part in parts]

    def _mask(self, padding: Tensor | None, mask: Tensor | None, batch: int, queries: int, keys: int) -> Tensor | None:
        """Both masks as one, which lets every query see the keys that this layer adds."""
        if mask is not None:
            mask = _allowing("attn_mask", mask, (queries, keys), (batch * self.num_heads, queries, keys))
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, self.num_heads))
        if padding is not None:
            padding = _allowing("key_padding_mask", padding, (batch, keys))[:, None, None]
            mask = padding if mask is None else _both(mask, padding)
        if mask is not None and self._added_keys:
            return pad(mask, (0, self._added_keys), value=not mask.is_floating_point())
        return mask

    @property
    def _added_keys(self) -> int:
        return (self.bias_k is not None) + self.add_zero_attn

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """The result, and if needed the weights. `is_causal` promises that `attn_mask` is the causal mask."""
        given, is_batched = (query, key, value), query.ndim != 2
        batch_axis, time_axis = (0, 1) if self.batch_first else (1, 0)
        inputs = given if is_batched else [x.unsqueeze(batch_axis) for x in given]
        if any(x.ndim != 3 or x.shape[batch_axis] != inputs[0].shape[batch_axis] for x in inputs):
            shapes = [tuple(x.shape) for x in given]
            raise RuntimeError(f"MultiheadAttention: got {shapes}: expected 3 dimensions and one batch size, or 2")
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal is a hint about attn_mask: give that mask too")
        if key_padding_mask is not None and not is_batched:
            key_padding_mask = key_padding_mask[None]
        q, k, v = self._heads(*inputs)
        mask = self._mask(key_padding_mask, attn_mask, q.shape[0], q.shape[2], inputs[1].shape[time_axis])
        p = self.dropout if self.training else 0.0
        if need_weights:
            weights = dropout(attention_weights(q, k, mask), p).to(v.dtype)
            mixed = weights @ without_hidden(v, mask)
        else:
            only_causal = is_causal and key_padding_mask is None and not self._added_keys
            mixed = scaled_dot_product_attention(q, k, v, None if only_causal else mask, p, only_causal)
        merged = mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)).flatten(2)
        result = linear(merged, self.out_proj.weight, self.out_proj.bias)
        result = result if is_batched else result.squeeze(batch_axis)
        if not need_weights:
            return result, None
        weights = weights.mean(1) if average_attn_weights else weights
        return result, weights if is_batched else weights[0]


__all__ = ["MultiheadAttention"]
