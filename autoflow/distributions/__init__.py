"""Probability distributions, to sample from and to differentiate through."""

from autoflow.distributions import constraints, kl, transforms, utils
from autoflow.distributions.combined import Independent, MixtureSameFamily
from autoflow.distributions.continuous import Cauchy, Exponential, Gumbel, Laplace, Normal, Uniform
from autoflow.distributions.discrete import (
    Bernoulli,
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.gamma_family import Beta, Dirichlet, Gamma, StudentT
from autoflow.distributions.kl import kl_divergence, register_kl
from autoflow.distributions.multivariate import MultivariateNormal
from autoflow.distributions.transformed import LogNormal, TransformedDistribution
from autoflow.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Cauchy", "ComposeTransform", "Dirichlet", "Distribution",
    "ExpTransform", "Exponential", "Gamma", "Gumbel", "Independent", "Laplace", "LogNormal", "MixtureSameFamily",
    "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Poisson",
    "SigmoidTransform", "SoftplusTransform", "StudentT", "TanhTransform", "Transform", "TransformedDistribution",
    "Uniform", "constraints", "kl_divergence", "register_kl",
]  # fmt: skip
