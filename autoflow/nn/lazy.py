"""Layers that learn their input's size from the first call."""

from __future__ import annotations

from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn.convolution import Conv1d, Conv2d, Conv3d
from autoflow.nn.linear import Linear
from autoflow.nn.module import Module
from autoflow.nn.normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d


class _Lazy(Module):
    """Takes the arguments of the layer that it becomes, but for the first.

    Its parameters exist from the start, with that size 0, so an optimizer can be given them.
    """

    _becomes: Any
    _axis: int
    """The input's dimension that gives the size."""

    def __init_subclass__(cls, axis: int | None = None) -> None:
        if axis is not None:
            cls._becomes, cls._axis = cls.__bases__[1], axis

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._becomes.__init__(self, 0, *args, **kwargs)
        self._arguments = args, kwargs

    def _become(self, size: int) -> None:
        args, kwargs = self._arguments
        built = self._becomes(size, *args, **kwargs)
        for name, value in built.state_dict().items():
            tensor = getattr(self, name)
            tensor.data = value.to(tensor.dtype)
        setattr(self, built._shown[0], size)
        del self._arguments
        self.__class__ = self._becomes

    def forward(self, input: Tensor) -> Tensor:
        self._become(input.size(self._axis))
        return self.forward(input)


class LazyLinear(_Lazy, Linear, axis=-1):
    """A `Linear` without `in_features`."""


class LazyConv1d(_Lazy, Conv1d, axis=-2):
    """A `Conv1d` without `in_channels`."""


class LazyConv2d(_Lazy, Conv2d, axis=-3):
    """A `Conv2d` without `in_channels`."""


class LazyConv3d(_Lazy, Conv3d, axis=-4):
    """A `Conv3d` without `in_channels`."""


class LazyBatchNorm1d(_Lazy, BatchNorm1d, axis=1):
    """A `BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_Lazy, BatchNorm2d, axis=1):
    """A `BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_Lazy, BatchNorm3d, axis=1):
    """A `BatchNorm3d` without `num_features`."""


__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d", "LazyLinear",
]  # fmt: skip
