"""Probability distributions, to sample from and to differentiate through."""

import re as _re
import sys as _sys

from autoflow.distributions import constraints, kl, transforms, utils
from autoflow.distributions.continuous import Cauchy, Exponential, Gumbel, Laplace, Normal, Uniform
from autoflow.distributions.discrete import (
    Bernoulli,
    Categorical,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.gamma_family import Beta, Dirichlet, Gamma, StudentT
from autoflow.distributions.kl import kl_divergence, register_kl
from autoflow.distributions.multivariate import Independent, MixtureSameFamily, MultivariateNormal
from autoflow.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    LogNormal,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Cauchy", "ComposeTransform", "Dirichlet", "Distribution",
    "ExpTransform", "Exponential", "Gamma", "Gumbel", "Independent", "Laplace", "LogNormal", "MixtureSameFamily",
    "MultivariateNormal", "Normal", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Poisson",
    "SigmoidTransform", "SoftplusTransform", "StudentT", "TanhTransform", "Transform", "TransformedDistribution",
    "Uniform", "constraints", "kl_divergence", "register_kl",
]  # fmt: skip

# PyTorch has a module for each distribution, and programs import from those: `distributions.normal` has `Normal`.
for _class in map(globals().get, __all__):
    if isinstance(_class, type) and issubclass(_class, Distribution):
        _name = "studentT" if _class is StudentT else _re.sub("(?<=.)(?=[A-Z])", "_", _class.__name__).lower()
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _sys.modules[_class.__module__]
