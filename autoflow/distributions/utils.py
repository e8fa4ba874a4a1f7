"""What distributions share, under the names that subclasses of PyTorch's import."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from autoflow.autograd.modes import grad_mode
from autoflow.core import dtypes
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.ops.creation import as_tensor
from autoflow.ops.random import randn
from autoflow.ops.rearranging import broadcast_tensors


class lazy_property(functools.cached_property[Tensor]):
    """Worked out on first use, with history even if that use is under `no_grad`, since it is kept."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with grad_mode(True):
            return super().__get__(instance, owner)


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype of the first tensor."""
    dtype = next((value.dtype for value in values if isinstance(value, Tensor)), dtypes.default)
    tensors = [value if isinstance(value, Tensor) else as_tensor(value, dtype) for value in values]
    return tuple(tensors) if all(x.shape == tensors[0].shape for x in tensors) else broadcast_tensors(*tensors)


@functools.cache
def limits(dtype: DType) -> dtypes.finfo:
    return dtypes.finfo(dtype)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept one rounding error away from 0 and 1."""
    return probs.clamp(limits(probs.dtype).eps, 1 - limits(probs.dtype).eps)


def summed_over_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


def _standard_normal(shape: Sequence[int], dtype: DType, device: Device | str) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


__all__ = ["broadcast_all", "clamp_probs", "lazy_property"]
