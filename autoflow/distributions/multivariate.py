"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from autoflow import linalg
from autoflow.core import sizes
from autoflow.core.tensor import Tensor
from autoflow.distributions import constraints
from autoflow.distributions.constraints import Constraint
from autoflow.distributions.distribution import Distribution
from autoflow.ops.random import randn_like


class MultivariateNormal(Distribution):
    """A normal distribution of vectors, given by its covariance, by the inverse of that, or by its Cholesky factor."""

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {"loc": constraints.real}
    support, has_rsample = constraints.real_vector, True

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        given = [matrix for matrix in (covariance_matrix, precision_matrix, scale_tril) if matrix is not None]
        if len(given) != 1:
            raise ValueError("MultivariateNormal: give one of covariance_matrix, precision_matrix and scale_tril")
        (matrix,) = given
        if not loc.ndim or sizes.differ(matrix.shape[-2:], loc.shape[-1:] * 2):
            raise ValueError(f"MultivariateNormal: a {tuple(matrix.shape)} matrix does not suit {tuple(loc.shape)}")
        batch = sizes.broadcast("MultivariateNormal", loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        if self._validate_args:
            self._require(
                constraints.lower_cholesky if matrix is scale_tril else constraints.symmetric, matrix, "the matrix"
            )
        if matrix is not scale_tril:
            matrix = linalg.cholesky(matrix if precision_matrix is None else linalg.inv(matrix))
        self._factor = matrix
        """The Cholesky factor, not repeated over the batch."""

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @property
    def scale_tril(self) -> Tensor:
        """The Cholesky factor of the covariance."""
        return self._for_each(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_each(self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._for_each(self._factor.cholesky_inverse())

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn_like(self.loc.expand(self._extended_shape(sample_shape)))
        return self.loc + (noise.unsqueeze(-2) @ self._factor.mT).squeeze(-2)

    def _squared_distance(self, columns: Tensor) -> Tensor:
        """The squared length of some columns, in units of this distribution's spread."""
        return linalg.solve_triangular(self._factor, columns, upper=False).square().sum((-2, -1))

    def _log_normaliser(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1) + self.event_shape[0] * math.log(math.tau) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._squared_distance((value - self.loc).unsqueeze(-1)) * -0.5 - self._log_normaliser()

    def entropy(self) -> Tensor:
        return (self._log_normaliser() + self.event_shape[0] / 2).expand(self.batch_shape)
