"""The softmax inside attention and its gradient, in place, on a block that has a row per key and a column per query.

    weigh(scores, slopes, mask, scale, draws, p, keys, queries, pitch, first_query)

turns `scores` into the softmax of `scores * scale[0]` down each column, or into zeros where every key is hidden. If
`slopes` is not null, it holds the gradient of these weights, and becomes that of the scores. The rows of all three
blocks are `pitch` bytes apart, and are read and written in whole pairs of vectors.

With dropout, `draws` has a random word for each query, and `p[0]` is the float64 chance of dropping a weight.
"""

import enum
import functools
import math
from collections.abc import Callable

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import loader, target, vector_math
from autoflow.kernels.emitting import Emitter, Variable
from autoflow.kernels.lanes import FLOAT32, FLOAT64, I32, I64, INT32, INT64, POINTER, UINT32, Lanes, where
from autoflow.kernels.tile import smaller

_FEW_TERMS = 16


class Hiding(enum.Enum):
    """Which keys a query does not see."""

    NOTHING = enum.auto()
    FUTURE = enum.auto()
    ZEROS_OF_MASK = enum.auto()
    BY_ADDING_MASK = enum.auto()


def survives(draw: Lanes, key: Lanes, p: Lanes) -> Lanes:
    """Whether dropout keeps a weight, from its query's random word and its key's position, so no pass has to store it.

    The hash has the multipliers of MurmurHash3's finalizer, with one half of the word going in before each.
    """
    word = key.to(UINT32) * 0x9E3779B9 + draw.to(UINT32)
    word = ((word ^ (word >> 16)) * 0x85EBCA6B) ^ (draw >> 32).to(UINT32)
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return (word >> 8).view(INT32).to(FLOAT32) * 2.0**-24 >= p


@functools.cache
def address_of(hiding: Hiding, drops: bool, dtype: np.dtype) -> int:
    return loader.load(f"weigh {hiding} {drops} {dtype}", lambda: _WeighEmitter(hiding, drops, dtype).emit())


class _WeighEmitter:
    def __init__(self, hiding: Hiding, drops: bool, dtype: np.dtype) -> None:
        self.hiding, self.drops, self.dtype = hiding, drops, dtype
        # Two registers at a time, since each exponential is a long chain of instructions.
        self.emitter = Emitter.function([POINTER] * 6 + [I64] * 4, 2 * target.VECTOR_BYTES // dtype.itemsize)
        self.builder = self.emitter.builder
        self.scores, self.slopes, self.mask, scale, self.draws, self.p, *sizes = self.builder.function.args
        self.keys, self.queries, self.pitch, self.first_query = sizes
        self.scale = self.emitter.load_one(scale, dtype)
        self.column = I64(0)

    def emit(self) -> llvm.ModuleRef:
        emitter, builder = self.emitter, self.builder
        with emitter.loop(I64(0), self.queries, emitter.count) as self.column:
            query, seen = builder.add(self.first_query, self.column), self.keys
            if self.hiding is Hiding.FUTURE:
                seen = smaller(builder, seen, builder.add(query, I64(emitter.count)))
            self._softmax(query, seen)
            with builder.if_then(builder.icmp_signed("!=", builder.ptrtoint(self.slopes, I64), I64(0))):
                self._drop(self.slopes, seen)
                self._gradient()
            self._drop(self.scores, seen)
        return emitter.finish()

    def _place(self, block: ir.Value, key: ir.Value) -> ir.Value:
        return self.emitter.at(self.emitter.at(block, key, self.pitch), self.column, self.dtype.itemsize)

    def _load(self, block: ir.Value, key: ir.Value) -> Lanes:
        return self.emitter.load(self._place(block, key), self.dtype)

    def _store(self, block: ir.Value, key: ir.Value, value: Lanes) -> None:
        self.emitter.store(self._place(block, key), value, self.dtype)

    def _masked_score(self, query: ir.Value, key: ir.Value) -> Lanes:
        emitter, builder, score = self.emitter, self.builder, self._load(self.scores, key) * self.scale
        if self.hiding is Hiding.FUTURE:
            lead = emitter.splat(builder.trunc(builder.sub(key, query), I32), INT32)
            return where(lead > emitter.positions(INT32), -math.inf, score)
        if self.hiding is Hiding.ZEROS_OF_MASK:
            return where(self._load(self.mask, key) == 0, -math.inf, score)
        return score + self._load(self.mask, key) if self.hiding is Hiding.BY_ADDING_MASK else score

    def _total(self, keys: ir.Value, term: Callable[[ir.Value], Lanes]) -> Lanes:
        """A few terms at a time, and their sums in float64."""
        emitter, builder = self.emitter, self.builder
        total = Variable(emitter.constant(0, FLOAT64))
        with emitter.loop(I64(0), keys, _FEW_TERMS) as first:
            few = Variable(emitter.constant(0, self.dtype))
            with emitter.loop(first, smaller(builder, builder.add(first, I64(_FEW_TERMS)), keys)) as key:
                few.set(few.get() + term(key))
            total.set(total.get() + few.get())
        return total.get().to(self.dtype)

    def _softmax(self, query: ir.Value, seen: ir.Value) -> None:
        """For a vector of queries, none of which sees a key past the first `seen`."""
        emitter, zero = self.emitter, self.emitter.constant(0, self.dtype)
        highest = Variable(zero.like(-math.inf))
        with emitter.loop(I64(0), seen) as key:
            score = self._masked_score(query, key)
            self._store(self.scores, key, score)
            highest.set(where(score > highest.get(), score, highest.get()))  # a NaN will show in the total
        peak = where(highest.get() == -math.inf, 0, highest.get())

        def exponentiate(key: ir.Value) -> Lanes:
            power = vector_math.decay(self._load(self.scores, key) - peak)
            self._store(self.scores, key, power)
            return power

        total = self._total(seen, exponentiate)
        norm = 1 / where(total == 0, 1, total)
        with emitter.loop(I64(0), seen) as key:
            self._store(self.scores, key, self._load(self.scores, key) * norm)
        with emitter.loop(seen, self.keys) as key:
            self._store(self.scores, key, zero)

    def _drop(self, block: ir.Value, seen: ir.Value) -> None:
        if not self.drops:
            return
        emitter, builder, draws = self.emitter, self.builder, Variable(self.emitter.constant(0, INT64))
        place, rest = emitter.at(self.draws, self.column, INT64.itemsize), builder.sub(self.queries, self.column)
        emitter.whole_or_part(rest, lambda part: draws.set(emitter.load(place, INT64, part)))
        p = emitter.load_one(self.p, FLOAT64)
        gain = (1 / (1 - p)).to(self.dtype)
        with emitter.loop(I64(0), seen) as key:
            is_kept = survives(draws.get(), emitter.splat(builder.trunc(key, I32), INT32), p)
            self._store(block, key, self._load(block, key) * where(is_kept, gain, 0))

    def _gradient(self) -> None:
        centre = self._total(self.keys, lambda key: self._load(self.scores, key) * self._load(self.slopes, key))
        with self.emitter.loop(I64(0), self.keys) as key:
            change = self._load(self.scores, key) * (self._load(self.slopes, key) - centre)
            self._store(self.slopes, key, change * self.scale)
