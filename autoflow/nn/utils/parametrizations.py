"""Weight norm and spectral norm, as parametrizations. `nn.utils` has the older forms, whose keys differ."""

from __future__ import annotations

from autoflow.autograd.modes import no_grad
from autoflow.core.sizes import axis_of
from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module
from autoflow.nn.utils.parametrize import register_parametrization
from autoflow.ops.normalization import normalize
from autoflow.ops.random import randn

_FIRST_ITERATIONS = 15


class WeightNorm(Module):
    """A weight as lengths `g` times the directions of `v`, one for each position along `dim`."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def _lengths(self, v: Tensor) -> Tensor:
        if self.dim in (None, -1):  # PyTorch takes -1 for the whole tensor too
            return v.norm()
        axis = axis_of("weight_norm", self.dim, v.ndim)
        return v.norm(2, [other for other in range(v.ndim) if other != axis], True) if v.ndim > 1 else v.abs()

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return v * (g / self._lengths(v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


class PowerIteration:
    """Estimates a weight's largest singular value, from vectors `u` and `v` that it refines in place."""

    def __init__(self, module: Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise ValueError(f"spectral_norm: got n_power_iterations={iterations}: give at least 1")
        self.iterations, self.eps = iterations, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def start(self, weight: Tensor) -> list[Tensor]:
        return [normalize(randn(size, dtype=weight.dtype), dim=0, eps=self.eps) for size in self.matrix(weight).shape]

    def refine(self, matrix: Tensor, u: Tensor, v: Tensor, iterations: int) -> None:
        with no_grad():
            for _ in range(iterations):
                u.copy_(normalize(matrix @ v, dim=0, eps=self.eps))
                v.copy_(normalize(u @ matrix, dim=0, eps=self.eps))

    def largest(self, matrix: Tensor, u: Tensor, v: Tensor, training: bool) -> Tensor:
        self.refine(matrix, u, v, self.iterations if training else 0)
        return u.clone() @ (matrix @ v.clone())  # copies, since a GAN calls a layer again before the backward pass


class SpectralNorm(Module):
    """A weight divided by its largest singular value."""

    def __init__(self, weight: Tensor, estimate: PowerIteration) -> None:
        super().__init__()
        self.estimate = estimate
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), estimate.start(weight), strict=True):
                self.register_buffer(name, vector)
            estimate.refine(estimate.matrix(weight), self._u, self._v, _FIRST_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.estimate.eps)
        return weight / self.estimate.largest(self.estimate.matrix(weight), self._u, self._v, self.training)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learn a weight's lengths and directions apart."""
    return register_parametrization(module, name, WeightNorm(dim))


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """Divide a weight by an estimate of its largest singular value, which each read in training refines."""
    estimate = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, SpectralNorm(getattr(module, name), estimate))
