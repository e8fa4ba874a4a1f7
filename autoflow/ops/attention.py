"""Scaled dot-product attention, a block of the score matrix at a time, so that memory is linear in the lengths.

It is spelled out in other ops, which serves higher orders, `vmap` and export. Where they can, plain runs go through
`compiler.attention` instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.autograd.modes import is_grad_enabled
from autoflow.compiler import attention
from autoflow.core import dtypes, sizes
from autoflow.core.op import Op, composite
from autoflow.core.sizes import known
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Proxy, Tensor
from autoflow.kernels.weighing import Hiding, survives
from autoflow.ops import random
from autoflow.ops.arithmetic import where
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.dropout import require_probability, thinned
from autoflow.ops.elementwise import elementwise_op
from autoflow.ops.joining import cat
from autoflow.ops.remembering import remembered
from autoflow.ops.views import sliced

_BLOCK = 128
_FEWEST_HEADS = 4
"""In the kernels a head's gradient is one thread's work."""

_survives = elementwise_op(
    survives, typing=lambda *_: ([dtypes.int64, dtypes.int32, dtypes.float32], dtypes.bool), cost=12
)


class _Span(NamedTuple):
    """Consecutive queries, or keys."""

    start: int
    length: int

    def of(self, x: Tensor, dim: int = -2) -> Tensor:
        """These positions of a tensor. A dimension of size 1 broadcasts, and stays."""
        return x if x.shape[dim] in (1, self.length) else sliced(x, x.ndim + dim, *self)

    def positions(self) -> Tensor:
        return positions(self.length) + self.start


def _blocks(length: int) -> list[_Span]:
    if not known(length) or length <= _BLOCK:
        return [_Span(0, length)]
    return [_Span(start, min(_BLOCK, length - start)) for start in range(0, length, _BLOCK)]


def _joined(blocks: Sequence[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else cat(list(blocks), -2)


class _Scores(NamedTuple):
    """The matrix of scores, of which any block can be computed."""

    query: Tensor
    key: Tensor
    mask: Tensor | None
    draws: Tensor | None
    p: Tensor | None
    causal: bool

    def keys_for(self, rows: _Span) -> _Span:
        count = self.key.shape[-2]
        return _Span(0, min(count, sum(rows)) if self.causal and known(count, *rows) else count)

    def queries_for(self, columns: _Span) -> _Span:
        count = self.query.shape[-2]
        start = columns.start if self.causal and known(count) and columns.start < count else 0
        return _Span(start, count - start)

    def block(self, rows: _Span, columns: _Span) -> Tensor:
        scores = rows.of(self.query) @ columns.of(self.key).mT
        if self.mask is not None:
            mask = columns.of(rows.of(self.mask), -1)
            scores = where(mask, scores, -math.inf) if mask.dtype is dtypes.bool else scores + mask
        if self.causal:
            scores = where(columns.positions().int() <= rows.positions().int()[:, None], scores, -math.inf)
        return scores

    def dropped(self, x: Tensor, rows: _Span, columns: _Span) -> Tensor:
        if self.draws is None or self.p is None:
            return x
        return thinned(x, apply(_survives, (rows.of(self.draws), columns.positions().int(), self.p)), self.p)


def _softmax_terms(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's `peak`, exp(scores - peak), and the factor that makes that sum to 1, or to 0 if all are masked."""
    peak = scores.detach().sum(-1, True) if scores.shape[-1] == 0 else scores.detach().amax(-1, True)
    peak = where(peak == -math.inf, 0.0, peak)
    powers = (scores - peak).exp()
    total = powers.sum(-1, True)
    return peak, powers, where(total == 0.0, 1.0, total).reciprocal()


def _laid_out_like(x: Spec, features: int) -> Spec:
    """Heads that were cut from the features of a sequence go back side by side, with no copy."""
    order = [axis for axis in x.fresh().order if axis != x.ndim - 1]
    return dense((*x.shape[:-1], features), x.dtype, (*order, x.ndim - 1))


def _infer_by_heads(query: Spec, key: Spec, value: Spec, *others: Spec | None, hiding: Hiding) -> Spec:
    return _laid_out_like(query, value.shape[-1])


def _infer_gradient_by_heads(g: Spec, *operands: Spec, hiding: Hiding) -> tuple[Spec, ...]:
    return tuple(_laid_out_like(x, x.shape[-1]) for x in operands[:3])


_by_heads = Op("attention_by_heads", _infer_by_heads, attention.attend)
_gradient_by_heads = Op("attention_gradient_by_heads", _infer_gradient_by_heads, attention.differentiate)


def _goes_by_heads(query: Tensor, key: Tensor, value: Tensor, *others: Tensor | None, heads: int = 1) -> bool:
    """Whether the kernels suit, and a definition is being traced only to be run."""
    if is_grad_enabled() or any(isinstance(x, Proxy) for x in (query, key, value, *others)):
        return False
    return math.prod(query.shape[:-2]) >= heads and attention.suits(query._spec, key._spec, value._spec)


def _apply_by_heads(
    op: Op, tensors: Sequence[Tensor], mask: Tensor | None, scale: Tensor,
    draws: Tensor | None, p: Tensor | None, causal: bool,
) -> Any:  # fmt: skip
    dtype, hiding = tensors[0].dtype, Hiding.FUTURE if causal else Hiding.NOTHING
    if mask is not None:
        hiding, mask = Hiding.ZEROS_OF_MASK if mask.dtype is dtypes.bool else Hiding.BY_ADDING_MASK, mask.to(dtype)
    return apply(op, (*tensors, mask, scale.to(dtype), draws, p if p is None else p.to(dtypes.float64)), (hiding,))


@composite()
def _attention_gradient(
    g: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: Tensor,
    draws: Tensor | None, p: Tensor | None, *, causal: bool, wants_mask: bool,
) -> list[Tensor]:  # fmt: skip
    """The queries' gradient by blocks of rows, then the others by blocks of columns, so that no sum spans blocks.

    With one block each way the passes are the same, and a plan runs the shared work once.
    """
    if not wants_mask and _goes_by_heads(query, key, value, g, mask, scale, draws, heads=_FEWEST_HEADS):
        return list(_apply_by_heads(_gradient_by_heads, (g, query, key, value), mask, scale, draws, p, causal))
    rows_blocks, columns_blocks = _blocks(query.shape[-2]), _blocks(key.shape[-2])
    # A plan would keep every block of the forward pass if these scores were computed in just the same way.
    factors = (query * scale, key) if len(rows_blocks) == 1 else (query, key * scale)
    scores = _Scores(*factors, mask, draws, p, causal)
    finite_key = where(key.isfinite(), key, 0.0)  # a hidden key meets only zeros, and must leave them zero

    def weights_gradient(rows: _Span, columns: _Span) -> Tensor:
        return scores.dropped(rows.of(g) @ columns.of(value).mT, rows, columns)

    by_rows = []
    for rows in rows_blocks:
        columns = scores.keys_for(rows)
        peak, powers, norm = _softmax_terms(scores.block(rows, columns))
        weights, slopes = powers * norm, weights_gradient(rows, columns)
        centre = (weights * slopes).sum(-1, True)
        by_rows.append(((weights * (slopes - centre)) @ columns.of(finite_key), peak, norm, centre))
    query_gradient, peak, norm, centre = map(_joined, zip(*by_rows, strict=True))

    by_columns, mask_parts = [], []
    for columns in columns_blocks:
        rows = scores.queries_for(columns)
        weights = (scores.block(rows, columns) - rows.of(peak)).exp() * rows.of(norm)
        changes = weights * (weights_gradient(rows, columns) - rows.of(centre))
        by_columns.append((changes.mT @ rows.of(query), scores.dropped(weights, rows, columns).mT @ rows.of(g)))
        if wants_mask and mask is not None:
            mask_parts.append(changes.sum_to_size(*mask.shape[:-1], columns.length).mT)
    key_gradient, value_gradient = map(_joined, zip(*by_columns, strict=True))
    gradients = [query_gradient * scale, key_gradient * scale, value_gradient]
    return [*gradients, _joined(mask_parts).mT] if mask_parts else gradients


def _gradient(
    g: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: Tensor,
    draws: Tensor | None, p: Tensor | None, causal: bool, needed: Sequence[bool],
) -> Sequence[Tensor]:  # fmt: skip
    return apply(_attention_gradient, (g, query, key, value, mask, scale, draws, p), (causal, needed[3]))


@composite(_gradient)
def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: Tensor,
    draws: Tensor | None, p: Tensor | None, *, causal: bool,
) -> Tensor:  # fmt: skip
    """The operands have one batch shape. A mask has at least two dimensions, and is not given with `causal`."""
    if _goes_by_heads(query, key, value, mask, scale, draws):
        return _apply_by_heads(_by_heads, (query, key, value), mask, scale, draws, p, causal)
    scores, results = _Scores(query * scale, key, mask, draws, p, causal), []
    for rows in _blocks(query.shape[-2]):
        columns = scores.keys_for(rows)
        _, powers, norm = _softmax_terms(scores.block(rows, columns))
        results.append(scores.dropped(powers * norm, rows, columns) @ columns.of(value))
    return _joined(results)


@composite()
def _attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: Tensor) -> Tensor:
    scores = _Scores(query * scale, key, mask, None, None, False)
    _, powers, norm = _softmax_terms(scores.block(_Span(0, query.shape[-2]), _Span(0, key.shape[-2])))
    return powers * norm


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """The whole matrix of weights that `scaled_dot_product_attention` would apply. A mask has 2 or more dimensions."""
    return apply(_attention_weights, (query, without_hidden(key, mask), mask, query.shape[-1] ** -0.5))


def without_hidden(x: Tensor, mask: Tensor | None) -> Tensor:
    """Keys or values, with zeros for those that a boolean mask hides from every query: padding may hold anything."""
    return x if mask is None or mask.dtype is not dtypes.bool else where(mask.any(-2, True).mT, x, 0.0)


@composite(differentiable=False)
def _draws(state: Tensor, query: Tensor) -> Tensor:
    """A random word for each query, from which its weights' dropout follows."""
    return random.bits(state, (*query.shape[:-1], 1))


_NAME = "scaled_dot_product_attention"


@remembered
def _require_sequences(query: Spec, key: Spec, value: Spec) -> None:
    require_floating(_NAME, query, key, value)
    shapes = query.shape, key.shape, value.shape
    if min(map(len, shapes)) < 2 or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(f"{_NAME}: got {shapes}: expected (..., L, E), (..., S, E) and (..., S, V)")


def _shared_by_groups(x: Tensor, heads: int) -> Tensor:
    if x.ndim < 3 or heads % x.shape[-3]:
        raise RuntimeError(f"{_NAME}: the heads of {tuple(x.shape)} must divide the query's {heads}")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], *x.shape[-2:]).flatten(-4, -3)


def _checked_mask(mask: Tensor, shape: Sequence[int], query: Tensor, causal: bool) -> Tensor:
    if causal:
        raise RuntimeError(f"{_NAME}: got both attn_mask and is_causal=True: give one")
    if mask.dtype not in (dtypes.bool, dtypes.float32, query.dtype):
        raise RuntimeError(f"{_NAME}: the mask is {mask.dtype}: use booleans, True to attend, or {query.dtype}")
    if sizes.differ(sizes.broadcast(_NAME, mask.shape, shape), shape):
        raise RuntimeError(f"{_NAME}: a mask of {tuple(mask.shape)} does not broadcast to scores of {tuple(shape)}")
    return mask if mask.ndim > 1 else mask.reshape(1, -1)


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """softmax(query @ key.mT * scale + mask) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    A boolean mask is True where a query may attend. What it hides is ignored, even a NaN in a key, and
    a query with no key left gets zeros. With `enable_gqa`, groups of query heads share a key head.
    """
    _require_sequences(query._spec, key._spec, value._spec)
    require_probability(dropout_p)
    if enable_gqa:
        key, value = (_shared_by_groups(x, query.size(-3)) for x in (key, value))
    batch, dtype = query.shape[:-2], query.dtype
    if not batch == key.shape[:-2] == value.shape[:-2]:
        batch = sizes.broadcast(_NAME, batch, key.shape[:-2], value.shape[:-2])
        query, key, value = (x.expand(*batch, *x.shape[-2:]) for x in (query, key, value))
    if attn_mask is not None:
        attn_mask = _checked_mask(attn_mask, (*batch, query.shape[-2], key.shape[-2]), query, is_causal)
    wide = dtypes.computed_as(dtype)
    operands = query.to(wide), key.to(wide), without_hidden(value.to(wide), attn_mask), attn_mask
    dropout = (apply(_draws, (random.state_of(None), query)), float(dropout_p)) if dropout_p else (None, None)
    factor = query.shape[-1] ** -0.5 if scale is None else float(scale)
    return apply(_attention, (*operands, factor, *dropout), (bool(is_causal),)).to(dtype)
