"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from autoflow.core import dtypes
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, as_shape
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.nn.stateless import Stateless
from autoflow.ops import normalization
from autoflow.ops.creation import ones, zeros
from autoflow.ops.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm


class _Affine(Module):
    """A layer that may scale by a `weight`, at first ones, and then shift by a `bias`, at first zeros."""

    def __init__(
        self, shape: Shape, weight: bool, bias: bool, device: Device | str | None, dtype: DType | None
    ) -> None:
        super().__init__()
        start = ones(shape, device=device, dtype=dtype)
        self.register_parameter("weight", Parameter(start) if weight else None)
        self.register_parameter("bias", Parameter(start * 0.0) if weight and bias else None)

    def reset_parameters(self) -> None:
        """Return to the starting values."""
        for parameter, value in ((self.weight, 1.0), (self.bias, 0.0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Affine):
    """Normalises the last dimensions, of `normalized_shape`, to mean 0 and variance 1."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float = 1e-5, elementwise_affine: bool = True,
        bias: bool = True, device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__(shape := as_shape((normalized_shape,)), elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """Divides the last dimensions, of `normalized_shape`, by their root mean square."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__(shape := as_shape((normalized_shape,)), elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Normalises each group of channels in each sample of (N, C, ...)."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True,
        device: Device | str | None = None, dtype: DType | None = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _Tracking(_Affine):
    """A layer that may keep running statistics of each channel."""

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: tuple[int, ...]

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Device | str | None = None, dtype: DType | None = None,
        *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.register_buffer("running_mean", zeros(num_features, dtype=dtype) if track_running_stats else None)
        self.register_buffer("running_var", ones(num_features, dtype=dtype) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=dtypes.int64) if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the statistics that have been tracked."""
        if self.track_running_stats:
            for tensor, value in ((self.running_mean, 0.0), (self.running_var, 1.0), (self.num_batches_tracked, 0.0)):
                init.constant_(tensor, value)

    def reset_parameters(self) -> None:
        """Return to the starting values."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        """Subclasses written for PyTorch call and override this by name."""
        if input.ndim not in self._ranks:
            expected = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: expected {expected} dimensions, got {tuple(input.shape)}")


class _BatchNorm(_Tracking):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, counter = self.running_mean, self.running_var, None
        if self.training and self.track_running_stats:
            counter = self.num_batches_tracked
        elif self.training:
            mean = variance = None
        momentum: float | Tensor = self.momentum or 0.0
        if counter is not None and self.momentum is None:
            momentum = 1 / (counter + 1).double()
        uses_batch = self.training or mean is None
        result = batch_norm(input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)
        if counter is not None:  # last, so that a refused input changes nothing
            counter.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L). With `momentum=None` the running statistics are plain means."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W)."""

    _ranks = (5,)


class _InstanceNorm(_Tracking):
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = False,
        track_running_stats: bool = False, device: Device | str | None = None, dtype: DType | None = None,
        *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_batched, uses_sample = input.ndim == self._ranks[1], self.training or not self.track_running_stats
        result = instance_norm(
            input if is_batched else input[None], self.running_mean, self.running_var, self.weight, self.bias,
            uses_sample, self.momentum or 0.0, self.eps,
        )  # fmt: skip
        return result if is_batched else result[0]


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, D, H, W)."""

    _ranks = (4, 5)


class LocalResponseNorm(Stateless, of=normalization.local_response_norm):
    """Divides each channel by a power of its neighbours' mean square."""


class CosineSimilarity(Stateless, of=normalization.cosine_similarity, inputs=2):
    """The cosine of the angle between vectors along a dimension."""


class PairwiseDistance(Stateless, of=normalization.pairwise_distance, inputs=2):
    """The distance between vectors along the last dimension."""


__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "CosineSimilarity", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "LocalResponseNorm", "PairwiseDistance", "RMSNorm",
]  # fmt: skip
