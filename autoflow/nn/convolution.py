"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable

from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.nn.linear import Weighted
from autoflow.ops.convolution import Sizes, conv1d, conv2d, conv3d, per_dimension


class _Convolution(Weighted):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    _rank: int
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: groups={groups} must divide both {in_channels} and {out_channels} channels")
        if padding_mode != "zeros":
            raise NotImplementedError(f"{name}: padding_mode={padding_mode!r} is not supported: use 'zeros'")
        taps = per_dimension(name, "kernel_size", kernel_size, rank)
        super().__init__((out_channels, in_channels // groups, *taps), out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.kernel_size, self.groups = in_channels, out_channels, taps, groups
        self.stride, self.dilation = (
            per_dimension(name, "stride", stride, rank),
            per_dimension(name, "dilation", dilation, rank),
        )
        self.padding = padding if isinstance(padding, str) else per_dimension(name, "padding", padding, rank, 0)
        self.padding_mode = padding_mode
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv1d(_Convolution):
    """Cross-correlates (N, in_channels, L) with learned kernels."""

    _rank, _function = 1, staticmethod(conv1d)


class Conv2d(_Convolution):
    """Cross-correlates (N, in_channels, H, W) with learned kernels."""

    _rank, _function = 2, staticmethod(conv2d)


class Conv3d(_Convolution):
    """Cross-correlates (N, in_channels, D, H, W) with learned kernels."""

    _rank, _function = 3, staticmethod(conv3d)


__all__ = ["Conv1d", "Conv2d", "Conv3d"]
