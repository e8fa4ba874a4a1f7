"""Views whose elements may overlap: sliding windows, and arbitrary strides."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from autoflow.autograd.dispatch import apply_view
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, as_shape, axis_of, derived, known
from autoflow.core.spec import Spec, strided
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops import gathering
from autoflow.ops.batching import from_the_end
from autoflow.ops.creation import positions


def _infer_restride(x: Spec, *, shape: Shape, strides: Shape, start: int) -> Spec:
    if known(*shape, x.shape[-1]) and all(shape):
        last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if start < 0 or last >= x.shape[-1]:
            raise RuntimeError(f"as_strided: elements {start} to {last} are not among the {x.shape[-1]} in memory")
    steps = [stride * x.strides[-1] for stride in strides]
    return strided((*x.shape[:-1], *shape), x.dtype, (*x.strides[:-1], *steps))


def _restride_gradient(g: Tensor, x_spec: Spec, shape: Shape, strides: Shape, start: int) -> Tensor:
    places = apply_view(_restride, positions(x_spec.shape[-1]), (shape, strides, start)).flatten()
    values = g.reshape(*x_spec.shape[:-1], places.shape[0])
    return gathering.added(values, places, x_spec.ndim - 1, x_spec.shape)


_restride = Op(
    "as_strided",
    _infer_restride,
    gradient=_restride_gradient,
    batch=from_the_end,
    offset=lambda x, shape, strides, start: start * x.strides[-1] if all(shape) else 0,
)
"""Sees the last dimension as several, whose strides count its positions."""


def _window_count(length: int, size: int, step: int) -> int:
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold: cannot take windows of {size} at steps of {step} from {length} positions")
    return (length - size) // step + 1


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of every `step`th window of `size` along a dimension. A new last dimension runs within each window."""
    axis, size, step = axis_of("unfold", dimension, self.ndim), operator.index(size), operator.index(step)
    count = derived(_window_count, self.size(axis), size, step)
    return apply_view(_restride, self.movedim(axis, -1), ((count, size), (step, 1), 0)).movedim(-2, axis)


def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the memory under `input`, with any strides. An Output's memory is its elements in row-major order."""
    shape, strides = as_shape(size), as_shape(stride)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"as_strided: expected one stride, not negative, for each of {shape}, got {strides}")
    if isinstance(input, Proxy):
        return apply_view(_restride, input.reshape(-1), (shape, strides, storage_offset or 0))
    base = input if input._origin is None else input._origin.base
    if not base._spec.is_dense:
        raise RuntimeError(f"as_strided: the memory of {tuple(base.shape)} has gaps or overlaps: call contiguous()")
    base = base if base.requires_grad == input.requires_grad else base.detach()
    start = (input.storage_offset() if storage_offset is None else storage_offset) - base.storage_offset()
    return apply_view(_restride, base.permute(base._spec.order).reshape(-1), (shape, strides, start))


MEMBERS = {"unfold": unfold}

__all__ = ["as_strided"]
