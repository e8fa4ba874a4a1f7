"""Primitives that TensorFlow lacks, written in others that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from autoflow.core.sizes import Shape
from autoflow.core.tensor import Tensor
from autoflow.graph.tensorflow.export.writer import Unmapped
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Geometry, input_gradient, weight_gradient
from autoflow.ops.creation import positions_along
from autoflow.ops.views import spread


def _flat_positions(x: Tensor, index: Tensor, axis: int) -> Tensor:
    places: Any = 0
    for other, size in enumerate(x.shape):
        places = places * size + (index if other == axis else positions_along(index, other))
    return places.reshape(index.numel())


def _gather(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return gathering.take(x.reshape(x.numel()), _flat_positions(x, index, axis), 0).reshape(index.shape)


def _scatter(x: Tensor, index: Tensor, values: Tensor, *, axis: int, mode: str) -> Tensor:
    if mode != "sum":
        raise Unmapped("scatter")
    flat = values.reshape(values.numel())
    return gathering.put(x.reshape(x.numel()), _flat_positions(x, index, axis), flat, 0, adds=True).reshape(x.shape)


def _dilated_input_gradient(y: Tensor, weight: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    """TensorFlow's CPU kernels for gradients take no dilation, so the kernel is spread out among zeros."""
    for axis, gap in enumerate(geometry.dilation, 2):
        weight = spread(weight, axis, 0, gap, (weight.shape[axis] - 1) * gap + 1)
    return input_gradient(y, weight, shape, geometry._replace(dilation=(1,) * len(geometry.dilation)))


def _dilated_weight_gradient(x: Tensor, y: Tensor, *, shape: Shape, geometry: Geometry) -> Tensor:
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(shape[2:], geometry.dilation, strict=True)]
    whole = weight_gradient(x, y, (*shape[:2], *spans), geometry._replace(dilation=(1,) * len(spans)))
    return whole[(..., *(slice(None, None, gap) for gap in geometry.dilation))]


TWINS: dict[str, Callable[..., Any]] = {
    "convolution_input_gradient": _dilated_input_gradient,
    "convolution_weight_gradient": _dilated_weight_gradient,
    "gather": _gather,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "linear": lambda x, weight, bias: x @ weight.T if bias is None else x @ weight.T + bias,
    "logical_xor": lambda a, b: a.bool() != b.bool(),
    "normal_cdf": lambda x: (x * -math.sqrt(0.5)).erfc() * 0.5,
    "normal_density": lambda x: (x.square() * -0.5).exp() / math.sqrt(math.tau),
    "scaled_gap": lambda x, centre, scale: (x - centre) * scale,
    "scatter": _scatter,
    "select": lambda x, axis, index: x.narrow(axis, index, 1).squeeze(axis),
    "tanh_backward": lambda upstream, y: upstream * (1 - y * y),
    "tanh_bend": lambda a, b, c: a * b * (c * -2),
    "with_gradient_scaled": lambda x, factor: x,
    "write": lambda target, source: target.copy_(source),
}
