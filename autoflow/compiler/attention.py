"""Lower attention and its gradient to routines, which take each head a few queries at a time.

Scores are held with a row per key, so that the softmax's totals run down columns, and keys are read in place.
"""

from __future__ import annotations

import math

from autoflow.compiler import routines
from autoflow.compiler.routines import Routine, pieces
from autoflow.core import ir
from autoflow.core.ir import View
from autoflow.core.spec import Spec
from autoflow.kernels import weighing
from autoflow.kernels.weighing import Hiding

_FEWEST_HEADS = 4
"""A head is one thread's work."""
_FEWEST_QUERIES = 4
"""Vectors run along the queries."""
_PANEL_SLACK = 64
"""The most columns that packing adds."""
_WEIGHING_OPERATIONS = 3
"""Per score, counted as the tile's are."""


def _queries_at_once(queries: int) -> int:
    """Whole vectors. Fewer skip more of what a causal mask hides; more make the products deeper."""
    return 32 if queries <= 128 else 64


def suits(query: Spec, key: Spec, value: Spec) -> bool:
    """Whether there are heads to share out, and what each needs fits in scratch."""
    *batch, queries, features = query.shape
    keys, block, width = key.shape[-2], _queries_at_once(queries), max(features, value.shape[-1]) + _PANEL_SLACK
    # The packed keys or values; a block each of scores, slopes and mask; and the packed rows of a block's queries.
    elements = (keys + 1) * (width + 3 * block) + 2 * (block + _PANEL_SLACK) * width
    fits = elements * query.dtype.itemsize < routines.ROOM and all((keys, features, value.shape[-1]))
    return fits and math.prod(batch) >= _FEWEST_HEADS and queries >= _FEWEST_QUERIES


class _Head(Routine):
    def __init__(
        self, builder: ir.Builder, query: View, key: View, mask: View | None, scale: View, hiding: Hiding
    ) -> None:
        super().__init__(builder, query.shape[:-2], query.dtype)
        self.query, self.key, self.hiding = self.matrix(query), self.matrix(key), hiding
        self.mask = mask and self.matrix(mask.expanded((*query.shape[:-1], key.shape[-2])))
        self.scale = self.matrix(scale.expanded((*self.batch, 1, 1)))
        self.block = _queries_at_once(query.shape[-2])

    def keys_for(self, first: int, count: int) -> int:
        """How many keys these queries can see."""
        keys = self.key.shape[0]
        return min(keys, first + count) if self.hiding is Hiding.FUTURE else keys

    def pairings(self, by_key: View, by_query: View, first: int, count: int) -> View:
        """The products of the rows for some queries with those for the keys that they see, as (key, query)."""
        keys = self.keys_for(first, count)
        block = self.temporary(keys, self.block).sliced(1, 0, count)
        with self.scope():
            self.multiply(block, by_key.sliced(0, 0, keys), self.pack(by_query.sliced(0, first, count).arranged(1, 0)))
        return block

    def weights(self, first: int, count: int, slopes: View | None = None) -> View:
        """The weights of some queries, as (key, query). `slopes` turns from their gradient into the scores'."""
        scores = self.pairings(self.key, self.query, first, count)
        mask = self.mask and self.copy_in_panels(self.mask.sliced(0, first, count).arranged(1, 0), self.block)
        self.call(
            weighing.address_of(self.hiding, self.dtype.numpy), scores, slopes or 0, mask or 0, self.scale,
            *scores.shape, self.block * self.dtype.itemsize, first, operations=_WEIGHING_OPERATIONS * scores.numel,
        )  # fmt: skip
        return scores


def attend(
    builder: ir.Builder, out: View, query: View, key: View, value: View, mask: View | None, scale: View,
    *, hiding: Hiding,
) -> None:  # fmt: skip
    head = _Head(builder, query, key, mask, scale, hiding)
    out, values = head.matrix(out, is_written=True), head.pack(head.matrix(value))
    for first, count in pieces(query.shape[-2], head.block):
        with head.scope():
            head.multiply(out.sliced(0, first, count), head.weights(first, count).arranged(1, 0), values)
    head.launch()


def differentiate(
    builder: ir.Builder, query_gradient: View, key_gradient: View, value_gradient: View,
    g: View, query: View, key: View, value: View, mask: View | None, scale: View, *, hiding: Hiding,
) -> None:  # fmt: skip
    """The weights are computed again. The last queries come first, since they see the most keys."""
    head, queries = _Head(builder, query, key, mask, scale, hiding), query.shape[-2]
    seen = head.keys_for(0, queries)
    for gradient in (key_gradient, value_gradient):
        builder.copy(gradient.sliced(len(key.shape) - 2, seen, key.shape[-2] - seen), 0)
    g, value = head.matrix(g), head.matrix(value)
    gradients = [head.matrix(view, is_written=True) for view in (query_gradient, key_gradient, value_gradient)]
    finite_keys = head.pack(head.key, only_finite=True)  # a hidden key meets only zeros, and must leave them zero
    for first, count in reversed(pieces(queries, head.block)):
        with head.scope():
            slopes = head.pairings(value, g, first, count)
            weights = head.weights(first, count, slopes)
            head.multiply(gradients[0].sliced(0, first, count), slopes.arranged(1, 0), finite_keys)
            for total, block, factor in ((gradients[1], slopes, head.query), (gradients[2], weights, g)):
                rows = head.pack(factor.sliced(0, first, count))
                head.multiply(total.sliced(0, 0, block.shape[0]), block, rows, accumulate=first + count < queries)
    head.launch()
