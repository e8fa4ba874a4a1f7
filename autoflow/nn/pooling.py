"""Pooling layers. Each takes the arguments of its function."""

from collections.abc import Sequence
from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn.stateless import Stateless
from autoflow.ops import pooling

_MAX_POOL_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")


class _Pool(Stateless):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stride: Any = self.stride or self.kernel_size


class MaxPool1d(_Pool, of=pooling.max_pool1d, order=_MAX_POOL_ORDER):
    """The largest value in each window of (N, C, L)."""


class MaxPool2d(_Pool, of=pooling.max_pool2d, order=_MAX_POOL_ORDER):
    """The largest value in each window of (N, C, H, W)."""


class MaxPool3d(_Pool, of=pooling.max_pool3d, order=_MAX_POOL_ORDER):
    """The largest value in each window of (N, C, D, H, W)."""


class AvgPool1d(_Pool, of=pooling.avg_pool1d):
    """The mean of each window of (N, C, L)."""


class AvgPool2d(_Pool, of=pooling.avg_pool2d):
    """The mean of each window of (N, C, H, W)."""


class AvgPool3d(_Pool, of=pooling.avg_pool3d):
    """The mean of each window of (N, C, D, H, W)."""


class AdaptiveMaxPool1d(Stateless, of=pooling.adaptive_max_pool1d):
    """The largest values of `output_size` windows that cover (N, C, L)."""


class AdaptiveMaxPool2d(Stateless, of=pooling.adaptive_max_pool2d):
    """The largest values of `output_size` windows that cover (N, C, H, W)."""


class AdaptiveMaxPool3d(Stateless, of=pooling.adaptive_max_pool3d):
    """The largest values of `output_size` windows that cover (N, C, D, H, W)."""


class AdaptiveAvgPool1d(Stateless, of=pooling.adaptive_avg_pool1d):
    """The means of `output_size` windows that cover (N, C, L)."""


class AdaptiveAvgPool2d(Stateless, of=pooling.adaptive_avg_pool2d):
    """The means of `output_size` windows that cover (N, C, H, W)."""


class AdaptiveAvgPool3d(Stateless, of=pooling.adaptive_avg_pool3d):
    """The means of `output_size` windows that cover (N, C, D, H, W)."""


class MaxUnpool2d(_Pool, of=pooling.max_unpool2d, inputs=2, order=("kernel_size", "stride", "padding")):
    """Zeros, with each value back at the position that a `MaxPool2d` gave for it."""

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return pooling.max_unpool2d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool2d",
]  # fmt: skip
