"""Lower attention and its gradient to routines, which take each head a few queries at a time.

Scores are held with a row per key, so that the softmax's totals run down columns, and keys are read in place.
"""

from __future__ import annotations

import math
from typing import Any

from autoflow.compiler import routines
from autoflow.compiler.routines import Routine, pieces
from autoflow.core import ir
from autoflow.core.ir import View
from autoflow.core.spec import Spec
from autoflow.kernels import pool, weighing
from autoflow.kernels.weighing import Hiding

_SHARES = 4
"""Work divides evenly enough with this many items a thread."""
_FEWEST_QUERIES = 4
"""Vectors run along the queries."""
_PANEL_SLACK = 64
"""The most columns that packing adds."""
_WEIGHING_OPERATIONS = 3
"""Per score, counted as the tile's are."""


def _queries_at_once(queries: int) -> int:
    """Whole pairs of vectors. Fewer skip more of what a causal mask hides; more make the products deeper."""
    return 32 if queries <= 128 else 64


def suits(query: Spec, key: Spec, value: Spec) -> bool:
    """Whether there are queries to fill vectors, and what a head needs fits in scratch."""
    queries, features = query.shape[-2:]
    keys, block, width = key.shape[-2], _queries_at_once(queries), max(features, value.shape[-1]) + _PANEL_SLACK
    # The packed keys or values; a block each of scores, slopes and mask; and the packed rows of a block's queries.
    elements = (keys + 1) * (width + 3 * block) + 2 * (block + _PANEL_SLACK) * width
    fits = elements * query.dtype.itemsize < routines.ROOM and all((*key.shape, value.shape[-1]))
    return fits and queries >= _FEWEST_QUERIES


class _Head(Routine):
    """`draws` and `p` are given for dropout."""

    def __init__(
        self, builder: ir.Builder, query: View, key: View, value: View, mask: View | None, scale: View,
        draws: View | None, p: View | None, *, hiding: Hiding,
    ) -> None:  # fmt: skip
        super().__init__(builder, query.shape[:-2], query.dtype)
        self.query, self.key, self.value = map(self.matrix, (query, key, value))
        self.mask = mask and self.matrix(mask.expanded((*query.shape[:-1], key.shape[-2])))
        self.draws = draws and self.matrix(builder.dense(draws).expanded((*query.shape[:-1], 1)))
        self.scale, self.p = (self.matrix(x.expanded((*self.batch, 1, 1))) if x else 0 for x in (scale, p))
        self.hiding, self.block = hiding, _queries_at_once(query.shape[-2])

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
        draws = self.draws and self.draws.sliced(0, first, count)
        self.call(
            weighing.address_of(self.hiding, bool(draws), self.dtype.numpy),
            scores, slopes or 0, mask or 0, self.scale, draws or 0, self.p, *scores.shape,
            self.block * self.dtype.itemsize, first, operations=_WEIGHING_OPERATIONS * scores.numel,
        )  # fmt: skip
        return scores


def attend(builder: ir.Builder, out: View, *operands: Any, hiding: Hiding) -> None:
    """The operands are those of a `_Head`."""
    head = _Head(builder, *operands, hiding=hiding)
    out, blocks = head.matrix(out, is_written=True), pieces(out.shape[-2], head.block)
    parts = min(len(blocks), -(-_SHARES * pool.get_num_threads() // math.prod(head.batch)))
    for part in range(parts):
        with head.part():
            values = head.pack(head.value)
            for first, count in blocks[part::parts]:
                with head.scope():
                    head.multiply(out.sliced(0, first, count), head.weights(first, count).arranged(1, 0), values)
    head.launch()


def differentiate(
    builder: ir.Builder, to_query: View, to_key: View, to_value: View, g: View, *operands: Any, hiding: Hiding
) -> None:
    """The gradients that go to the query, the key and the value. The weights are computed again."""
    head = _Head(builder, *operands, hiding=hiding)
    queries, keys = head.query.shape[0], head.key.shape[0]
    seen = head.keys_for(0, queries)
    for gradient in (to_key, to_value):
        builder.copy(gradient.sliced(len(head.batch), seen, keys - seen), 0)
    to_query, to_key, to_value = (head.matrix(view, is_written=True) for view in (to_query, to_key, to_value))
    g = head.matrix(g)
    with head.part():
        finite_keys = head.pack(head.key, only_finite=True)  # a hidden key meets only zeros, and must leave them zero
        for first, count in reversed(pieces(queries, head.block)):  # the last see the most keys, and start the totals
            with head.scope():
                slopes = head.pairings(head.value, g, first, count)
                weights = head.weights(first, count, slopes)
                head.multiply(to_query.sliced(0, first, count), slopes.arranged(1, 0), finite_keys)
                for total, block, factor in ((to_key, slopes, head.query), (to_value, weights, g)):
                    rows = head.pack(factor.sliced(0, first, count))
                    head.multiply(total.sliced(0, 0, block.shape[0]), block, rows, accumulate=first + count < queries)
    head.launch()
