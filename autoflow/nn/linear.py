"""Fully connected layers, and layers that only reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.sizes import differ
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.ops.creation import empty
from autoflow.ops.products import linear


class Weighted(Module):
    """A layer with a `weight` and perhaps a `bias`, both uniform within 1 / sqrt(fan_in) at first."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, shape: Sequence[int], biases: int | None, device: Device | str | None, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.register_parameter("bias", None if biases is None else Parameter(empty(biases, dtype=dtype)))

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw the starting values again."""
        bound = 1 / math.sqrt(fan_in) if (fan_in := self._fan_in()) else 0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Weighted):
    """input @ weight.T + bias, from (..., in_features) to (..., out_features)."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each output, input1 @ weight[output] @ input2, plus a bias."""
    if differ(input1.shape[:-1], input2.shape[:-1]) or differ(weight.shape[1:], input1.shape[-1:] + input2.shape[-1:]):
        shapes = [tuple(x.shape) for x in (input1, input2, weight)]
        raise RuntimeError(f"bilinear: got {shapes}: expected (..., A), (..., B) and (outputs, A, B)")
    return linear((input1[..., :, None] * input2[..., None, :]).flatten(-2), weight.flatten(1), bias)


class Bilinear(Weighted):
    """For each output, input1 @ weight[output] @ input2, plus a bias."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__((out_features, in1_features, in2_features), out_features if bias else None, device, dtype)
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.reset_parameters()

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Merges a range of dimensions, by default all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one dimension into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


__all__ = ["Bilinear", "Flatten", "Identity", "Linear", "Unflatten"]
