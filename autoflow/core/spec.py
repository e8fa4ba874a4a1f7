"""Everything about a tensor but its values: the key to all cached work."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import MOST_DIMENSIONS, Shape, Size, known
from autoflow.core.storage import capacity_for

_MOST_SPECS = 50_000


class Role(enum.IntEnum):
    NUMBER = 0
    """A Python number, passed to kernels by value."""
    WEAK = 1
    """Computed from numbers alone. Like them, it adapts to the dtype of the tensors that it meets."""
    TENSOR = 2


class Spec:
    """A shape, strides in elements and a dtype. Specs are interned, so that caches can hash them by identity."""

    __slots__ = ("__dict__", "capacity", "dtype", "nbytes", "ndim", "role", "shape", "strides")

    def __init__(self, shape: Shape, dtype: DType, strides: Shape, role: Role = Role.TENSOR) -> None:
        self.shape, self.dtype, self.strides, self.role = Size(shape), dtype, strides, role
        self.ndim = len(shape)
        self.leaf_call: Any = None
        if known(*shape):
            if min(shape, default=0) < 0 or self.ndim > MOST_DIMENSIONS:
                raise RuntimeError(f"no tensor has shape {shape}: use at most {MOST_DIMENSIONS} sizes, none negative")
            span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            self.nbytes = span * dtype.itemsize if all(shape) else 0
            """From the first element to the end of the last."""
            self.capacity = capacity_for(self.nbytes)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def order(self) -> Shape:
        """The axes from the largest stride to the smallest. Those of size 1 keep their place."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        ordered = iter(sorted(axes, key=lambda axis: -self.strides[axis] or -math.inf))
        return tuple(next(ordered) if axis in axes else axis for axis in range(self.ndim))

    def is_laid_out(self, order: Sequence[int]) -> bool:
        """Whether the elements fill their memory, in this order of axes."""
        if not known(*self.shape) or not self.nbytes:
            return True
        pairs = zip(self.strides, dense_strides(self.shape, order), self.shape, strict=True)
        return all(stride == wanted or size == 1 for stride, wanted, size in pairs)

    @functools.cached_property
    def is_contiguous(self) -> bool:
        return self.is_laid_out(range(self.ndim))

    @functools.cached_property
    def is_dense(self) -> bool:
        return self.is_laid_out(self.order)

    @functools.cached_property
    def overlaps(self) -> bool:
        """Whether two elements may share memory, as those of an expanded tensor do."""
        if not known(*self.shape) or not self.nbytes:
            return False
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return True
            reach += (size - 1) * stride
        return False

    def fresh(self, dtype: DType | None = None) -> Spec:
        """The spec of a new tensor with this shape and this order in memory."""
        return dense(self.shape, dtype or self.dtype, None if self.overlaps else self.order)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


_interned: dict[tuple[Shape, DType, Shape, Role], Spec] = {}


def strided(shape: Sequence[int], dtype: DType, strides: Sequence[int], role: Role = Role.TENSOR) -> Spec:
    key = (tuple(shape), dtype, tuple(strides), role)
    spec = _interned.get(key)
    if spec is None:
        if not known(*shape, *strides):
            return Spec(key[0], dtype, (0,) * len(shape) if not known(*shape) else dense_strides(shape))
        if len(_interned) > _MOST_SPECS:
            _interned.clear()  # equal specs that are not identical only cost cache misses
        spec = _interned[key] = Spec(*key)
    return spec


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    if known(*shape):
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(shape[axis], 1)
    return tuple(strides)


def dense(shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> Spec:
    """The spec of a new tensor: row-major, or with its axes in `order` from the slowest to the fastest."""
    return strided(shape, dtype, dense_strides(shape, order))


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


NUMBERS: dict[type, Spec] = {
    kind: Spec((), dtype, (), Role.NUMBER)
    for kind, dtype in ((bool, dtypes.bool), (int, dtypes.int64), (float, dtypes.float64))
}


def result_type(*specs: Spec) -> DType:
    """PyTorch's promotion: 0-d tensors, and then numbers, count only if they are of a higher kind."""
    tiers: list[list[DType]] = [[], [], []]
    for spec in specs:
        tiers[2 if spec.role != Role.TENSOR else 0 if spec.ndim else 1].append(spec.dtype)
    result: DType | None = None
    for tier in filter(None, tiers):
        dtype = functools.reduce(dtypes.promote_types, tier)
        if result is None or dtype.kind > result.kind:
            result = dtypes.default_of(dtype.kind) if tier is tiers[2] and result else dtype
    assert result is not None
    return result
