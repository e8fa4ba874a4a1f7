"""Random numbers.

A generator is SplitMix64 (Steele, Lea and Flood, 2014): its state is one counter, and each draw is a hash
of the counter's next value. So the elements of a tensor can be drawn in any order, on any threads, inside
a fused loop. The counter lives in a tensor, so draws keep their order under `jit`.
"""

from __future__ import annotations

import ctypes
import math
import operator
import os
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import arrays, dtypes, ir
from autoflow.core.devices import CPU, Device, require_cpu
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, as_shape
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.kernels.lanes import FLOAT32, FLOAT64, INT32, INT64, UINT64, Lanes
from autoflow.ops.batching import drawing
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import Options, chosen_dtype, finished
from autoflow.ops.elementwise import Operand, elementwise
from autoflow.ops.host import numpy_op
from autoflow.ops.logic import require

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _mixed(word: Any) -> Any:
    """SplitMix64's hash, of unsigned lanes or of a NumPy array."""
    for shift, multiplier in _ROUNDS:
        word = (word ^ (word >> shift)) * multiplier
    return word ^ (word >> 31)


def _state_for(seed: int) -> np.ndarray:
    return np.asarray(_mixed(np.array([seed % 2**64], np.uint64))).view(np.int64).reshape(())


class GeneratorState(Tensor):
    """A generator's counter. A Graph keeps it in a variable, as it does a Module's buffers."""

    __slots__ = ()


class Generator:
    """A stream of random numbers."""

    device = CPU

    def __init__(self, device: Device | str = "cpu") -> None:
        require_cpu("Generator", device)
        self._seed, self._state = 0, arrays.copy_of(_state_for(0))
        self._state.__class__ = GeneratorState

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from a seed."""
        self._seed = operator.index(seed)
        arrays.peek(self._state)[...] = _state_for(self._seed)
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the system provides, and return that."""
        return self.manual_seed(int.from_bytes(os.urandom(8)))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as bytes."""
        return arrays.copy_of(arrays.peek(self._state).reshape(1).view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a position that `get_state` gave."""
        if new_state.dtype is not dtypes.uint8 or new_state.shape != (8,):
            raise RuntimeError(f"set_state: expected the uint8[8] that get_state() gives, got a {new_state._spec}")
        arrays.peek(self._state)[...] = arrays.peek(new_state).copy().view(np.int64)[0]
        return self


default_generator = Generator()
default_generator.seed()


class _Forks:
    """Gives each forked child a stream of its own, which depends only on the parent's and on the order of forks."""

    def __init__(self) -> None:
        self.count = 0

    def before(self) -> None:
        self.count += 1

    def in_child(self) -> None:
        state = arrays.peek(default_generator._state)
        state[...] = _state_for(int(state) + self.count)


if hasattr(os, "register_at_fork"):
    _forks = _Forks()
    os.register_at_fork(before=_forks.before, after_in_child=_forks.in_child)


def manual_seed(seed: int) -> Generator:
    """Restart the default generator from a seed."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Restart the default generator from a seed that the system provides, and return that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's position in its stream."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Take the default generator back to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)


def state_of(generator: Generator | None) -> Tensor:
    return (generator or default_generator)._state


def _drawn(counter: Lanes, position: Lanes) -> Lanes:
    return _mixed((counter + (position + 1) * _GAMMA).view(UINT64)).view(INT64)


def _infer_bits(state: Spec, *, shape: Shape, order: Shape | None) -> Spec:
    return dense(shape, dtypes.int64, order)


def _lower_bits(builder: ir.Builder, out: ir.View, state: ir.View, **_: Any) -> None:
    start = builder.temporary((), dtypes.int64)
    distance = ctypes.c_int64(out.numel * _GAMMA).value  # wrapped, as the counter is
    builder.launch("random.claim", None, 1, 0, [start, state], distance)
    builder.map(_drawn, out, start, out.positions(), cost=50)


_bits = Op("random_bits", _infer_bits, _lower_bits, batch=drawing, writes=[0])


def bits(state: Tensor, shape: Sequence[int], order: Shape | None = None) -> Tensor:
    """64 random bits per element, drawn in the order of memory."""
    return apply(_bits, (state,), (tuple(shape), order))


@elementwise(typing=lambda name, *specs: ([spec.dtype for spec in specs], specs[1].dtype), cost=4)
def _fraction(word: Lanes, model: Lanes) -> Lanes:
    if model.dtype == FLOAT64:
        return (word.view(UINT64) >> 11).view(INT64).to(FLOAT64) * 2.0**-53
    return (word.view(UINT64) >> 40).to(INT32).to(FLOAT32) * 2.0**-24


def unit_interval(state: Tensor, shape: Sequence[int], dtype: DType, order: Shape | None = None) -> Tensor:
    """Uniform on [0, 1), as float64 if that is asked for and otherwise as float32."""
    model = state.new_zeros((), dtype=dtype if dtype is dtypes.float64 else dtypes.float32)
    return _fraction(bits(state, shape, order), model)


def _require_floating(op: str, dtype: DType) -> None:
    require_floating(op, dense((), dtype))


@composite(differentiable=False)
def _uniform(state: Tensor, like: Tensor | None, low: Tensor, high: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    _require_floating("rand", dtype)
    values = (unit_interval(state, shape, dtype) * (high - low) + low).to(dtype)
    return values.masked_fill(values >= high, low)


@composite(differentiable=False)
def _normal(state: Tensor, like: Tensor | None, mean: Tensor, std: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    _require_floating("randn", dtype)
    radius = ((1 - unit_interval(state, shape, dtype)).log() * -2).sqrt()  # Box and Muller's transform
    return (radius * (unit_interval(state, shape, dtype) * math.tau).cos() * std + mean).to(dtype)


@composite(differentiable=False)
def _integers(state: Tensor, like: Tensor | None, low: Tensor, span: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    return (bits(state, shape) % span + low).to(dtype)


@composite(differentiable=False)
def _bernoulli(state: Tensor, like: Tensor, p: Tensor) -> Tensor:
    require((p >= 0) & (p <= 1), RuntimeError, "bernoulli: probabilities must lie between 0 and 1")
    return (unit_interval(state, like.shape, like.dtype) < p).to(like.dtype)


def _draw(
    op: Op,
    model: Tensor | Shape,
    first: Operand,
    second: Operand,
    default: DType,
    generator: Generator | None,
    options: Options,
) -> Tensor:
    """Draw a tensor of a shape, or like a tensor. That is an operand, so that a Graph draws afresh in each run."""
    like, shape = (model, tuple(model.shape)) if isinstance(model, Tensor) else (None, model)
    settings = (shape, chosen_dtype(op.name, options, default))
    return finished(apply(op, (state_of(generator), like, first, second), settings), options)


def rand(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform on [0, 1)."""
    return _draw(_uniform, as_shape(sizes if size is None else size), 0.0, 1.0, dtypes.default, generator, options)


def randn(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Standard normal."""
    return _draw(_normal, as_shape(sizes if size is None else size), 0.0, 1.0, dtypes.default, generator, options)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Uniform on [0, 1), with another tensor's shape and dtype."""
    return _draw(_uniform, input, 0.0, 1.0, input.dtype, generator, options)


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Standard normal, with another tensor's shape and dtype."""
    return _draw(_normal, input, 0.0, 1.0, input.dtype, generator, options)


def _start_and_span(low: int, high: int | None) -> tuple[int, int]:
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if low >= high:
        raise RuntimeError(f"randint: there are no integers from {low} up to {high}")
    return low, high - low


def randint(
    low: int = 0, high: Any = None, size: Sequence[int] | None = None, *, generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:  # fmt: skip
    """Uniform integers from `low` up to but not including `high`. `randint(high, size)` starts at 0."""
    if size is None:
        high, size = None, high
    return _draw(_integers, as_shape((size,)), *_start_and_span(low, high), dtypes.int64, generator, options)


def randint_like(
    input: Tensor, low: int = 0, high: int | None = None, *, generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:  # fmt: skip
    """Uniform integers, with another tensor's shape and dtype. `randint_like(input, high)` starts at 0."""
    return _draw(_integers, input, *_start_and_span(low, high), input.dtype, generator, options)


_ranks = numpy_op("randperm", lambda keys: dense(keys.shape, dtypes.int64), np.argsort)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """0 to n - 1 in a random order."""
    dtype = chosen_dtype("randperm", options, dtypes.int64)
    keys = bits(state_of(generator), as_shape((n,)))  # distinct, since the hash is one to one
    return finished(apply(_ranks, (keys,)).to(dtype), options)


def bernoulli(input: Tensor, p: Operand | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in `input`, or `p` if that is given, and otherwise 0."""
    return apply(_bernoulli, (state_of(generator), input, input if p is None else p))


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise 0."""
    return self.copy_(bernoulli(self, p, generator=generator))


def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill uniformly from [a, b)."""
    if a > b:
        raise RuntimeError(f"uniform_: the lower bound {a} is above the upper bound {b}")
    return self.copy_(_draw(_uniform, self, float(a), float(b), self.dtype, generator, {}))


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill from a normal distribution."""
    if std < 0:
        raise RuntimeError(f"normal_: the standard deviation {std} is negative")
    return self.copy_(_draw(_normal, self, float(mean), float(std), self.dtype, generator, {}))


def random_(
    self: Tensor, start: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with uniform integers from `start` up to `to`, or from 0 up to the one bound, or up to the dtype's limit."""
    if start is None and to is None:
        to = _whole_numbers(self.dtype)
    return self.copy_(randint_like(self, start or 0, to, generator=generator))


def _whole_numbers(dtype: DType) -> int:
    """How many integers from 0 a dtype holds without a gap, as far as an int64 can count."""
    if dtype.is_floating_point:
        return int(2 / dtypes.finfo(dtype).eps) + 1
    return 2 if dtype is dtypes.bool else min(dtypes.iinfo(dtype).max + 1, 2**63 - 1)


MEMBERS = {method.__name__: method for method in (bernoulli, bernoulli_, normal_, random_, uniform_)}

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip
