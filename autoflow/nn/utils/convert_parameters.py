"""Many parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from autoflow.core.tensor import Tensor
from autoflow.ops.joining import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements, one after another."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter use its piece of a vector's memory."""
    targets = list(parameters)
    counts = [parameter.numel() for parameter in targets]
    if vec.shape != (sum(counts),):
        raise ValueError(f"vector_to_parameters: got {tuple(vec.shape)} for {sum(counts)} values: give one each")
    for parameter, piece in zip(targets, vec.detach().split(counts), strict=True):
        parameter.data = piece.reshape(parameter.shape)
