"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.nn.linear import Weighted
from autoflow.ops import convolution, transposed
from autoflow.ops.convolution import Sizes, per_dimension
from autoflow.ops.padding import PADDING_MODES, pad
from autoflow.ops.pooling import Window


class _ConvNd(Weighted):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    _rank: int
    _function: Callable[..., Tensor]
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        modes = ("zeros",) if self.transposed else ("zeros", *PADDING_MODES[1:])
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: groups={groups} must divide both {in_channels} and {out_channels} channels")
        if padding_mode not in modes:
            raise ValueError(f"{name}: got padding_mode={padding_mode!r}: use one of {modes}")
        window = Window.of(name, self._rank, kernel_size, stride, 0 if isinstance(padding, str) else padding, dilation)
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        super().__init__((first, second // groups, *window.size), out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, _, self.dilation = window
        self.padding = padding if isinstance(padding, str) else window.padding
        self.padding_mode, self.output_padding = padding_mode, (0,) * self._rank
        self.reset_parameters()

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`forward` with other weights. Subclasses written for PyTorch call it by this name."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            sides = convolution._padding(type(self).__name__, padding, self.kernel_size, self.stride, self.dilation)
            widths = [width for pair in reversed(sides) for width in pair]
            input, padding = pad(input, widths, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_ConvNd):
    """Cross-correlates (N, in_channels, L) with learned kernels."""

    _rank, _function = 1, staticmethod(convolution.conv1d)


class Conv2d(_ConvNd):
    """Cross-correlates (N, in_channels, H, W) with learned kernels."""

    _rank, _function = 2, staticmethod(convolution.conv2d)


class Conv3d(_ConvNd):
    """Cross-correlates (N, in_channels, D, H, W) with learned kernels."""

    _rank, _function = 3, staticmethod(convolution.conv3d)


class _ConvTransposeNd(_ConvNd):
    _shown = (*_ConvNd._shown, "output_padding")  # type: ignore[assignment]
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_dimension(type(self).__name__, "output_padding", output_padding, self._rank, 0)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        geometry: Any = input.shape[-self._rank :], self.kernel_size, self.stride, self.padding, self.dilation
        least = list(map(transposed.least_size, *geometry))
        extras = [wanted - size for wanted, size in zip(output_size[-self._rank :], least, strict=False)]
        if len(extras) < self._rank or not all(0 <= n < step for n, step in zip(extras, self.stride, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: cannot make {tuple(output_size)} of {tuple(input.shape)}: "
                f"ask for {tuple(least)}, plus less than the stride"
            )
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of a `Conv1d`, whose stride enlarges (N, in_channels, L)."""

    _rank, _function = 1, staticmethod(transposed.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of a `Conv2d`, whose stride enlarges (N, in_channels, H, W)."""

    _rank, _function = 2, staticmethod(transposed.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of a `Conv3d`, whose stride enlarges (N, in_channels, D, H, W)."""

    _rank, _function = 3, staticmethod(transposed.conv_transpose3d)


__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]
