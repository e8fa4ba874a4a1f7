"""Pooling layers."""

from typing import Any

from autoflow.nn.stateless import Stateless
from autoflow.ops import pooling

_MAX_POOL_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")


class MaxPool2d(Stateless, of=pooling.max_pool2d, order=_MAX_POOL_ORDER):
    """The largest value in each window of (N, C, H, W)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stride: Any = self.stride or self.kernel_size


__all__ = ["MaxPool2d"]
