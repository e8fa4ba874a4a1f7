"""Normalisation layers."""

from __future__ import annotations

from autoflow.core import dtypes
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.ops.creation import ones, zeros
from autoflow.ops.normalization import batch_norm


class _BatchNorm(Module):
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        start = ones(num_features, device=device, dtype=dtype)
        self.register_parameter("weight", Parameter(start.clone()) if affine else None)
        self.register_parameter("bias", Parameter(start * 0.0) if affine and bias else None)
        self.register_buffer("running_mean", start * 0.0 if track_running_stats else None)
        self.register_buffer("running_var", start if track_running_stats else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=dtypes.int64) if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the statistics that have been tracked."""
        if self.track_running_stats:
            for tensor, value in ((self.running_mean, 0.0), (self.running_var, 1.0), (self.num_batches_tracked, 0.0)):
                init.constant_(tensor, value)

    def reset_parameters(self) -> None:
        """Return to the starting values."""
        self.reset_running_stats()
        for parameter, value in ((self.weight, 1.0), (self.bias, 0.0)):
            if parameter is not None:
                init.constant_(parameter, value)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            expected = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: expected {expected} dimensions, got {tuple(input.shape)}")
        tracks = self.training and self.track_running_stats and self.num_batches_tracked is not None
        momentum: float | Tensor = self.momentum or 0.0
        if tracks and self.momentum is None:
            momentum = 1 / (self.num_batches_tracked + 1)
        running = (self.running_mean, self.running_var) if tracks or not self.training else (None, None)
        result = batch_norm(
            input, *running, self.weight, self.bias, self.training or running[0] is None, momentum, self.eps
        )
        if tracks:
            self.num_batches_tracked.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L). With `momentum=None` the running statistics are plain averages."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W)."""

    _ranks = (5,)


__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]
