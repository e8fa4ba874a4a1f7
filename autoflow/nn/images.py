"""Layers that pad, resize and rearrange images."""

from __future__ import annotations

from collections.abc import Sequence

from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module
from autoflow.nn.stateless import Stateless
from autoflow.ops import folding, padding, resizing


class Upsample(
    Stateless,
    of=resizing.interpolate,
    order=("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"),
):
    """Resizes what follows (N, C), as `functional.interpolate` does."""


class UpsamplingNearest2d(Upsample):
    """`Upsample` by the nearest pixel."""

    def __init__(self, size: int | Sequence[int] | None = None, scale_factor: float | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample`, with the corners aligned."""

    def __init__(self, size: int | Sequence[int] | None = None, scale_factor: float | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(Stateless, of=resizing.pixel_shuffle):
    """Rearranges (..., C * r * r, H, W) as (..., C, H * r, W * r)."""


class PixelUnshuffle(Stateless, of=resizing.pixel_unshuffle):
    """The inverse of `PixelShuffle`."""


class Unfold(Stateless, of=folding.unfold):
    """Gives each sliding block of an image as a column."""


class Fold(Stateless, of=folding.fold):
    """Adds columns to their sliding blocks of an image."""


class _Pad(Module):
    """`padding` is one number for every side, or the list that `functional.pad` takes."""

    _shown: tuple[str, ...] = ("padding",)
    _rank: int
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._rank

    def forward(self, input: Tensor) -> Tensor:
        return padding.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _shown = ("padding", "value")

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with a value."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with a value."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with a value."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension by mirroring about the edges."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions by mirroring about the edges."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions by mirroring about the edges."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension by repeating the edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions by repeating the edges."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions by repeating the edges."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions by wrapping around."""

    _rank, _mode = 3, "circular"


__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "Fold",
    "PixelShuffle", "PixelUnshuffle", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "Unfold", "Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip
