"""The Kullback-Leibler divergence between distributions, in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.distributions.combined import Independent
from autoflow.distributions.continuous import Exponential, Laplace, Normal, Uniform
from autoflow.distributions.discrete import Bernoulli, Categorical, OneHotCategorical, Poisson
from autoflow.distributions.distribution import Distribution
from autoflow.distributions.gamma_family import Beta, Dirichlet, Gamma
from autoflow.distributions.multivariate import MultivariateNormal
from autoflow.distributions.transformed import LogNormal
from autoflow.distributions.utils import summed_over_last
from autoflow.ops.arithmetic import where

Divergence = Callable[[Any, Any], Tensor]

_FORMULAS: dict[tuple[type, type], Divergence] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[Divergence], Divergence]:
    """A decorator that gives `kl_divergence` its formula for two classes and their subclasses."""

    def register(formula: Divergence) -> Divergence:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each distribution of the batch."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            return _FORMULAS[pair](p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}: add one with register_kl()"
    )


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) * 0.5 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


def _term(mass: Tensor, log_ratio: Tensor, other_mass: Tensor) -> Tensor:
    """One outcome's part: nothing if p rules it out, and otherwise infinite if q does."""
    impossible = (mass == 0) | (other_mass == 0)
    return where((mass != 0) & impossible, math.inf, mass * where(impossible, 0.0, log_ratio))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, p.logits - q.logits, q.probs).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    zeros = q.logits.logaddexp(0.0) - p.logits.logaddexp(0.0)
    return _term(p.probs, zeros + p.logits - q.logits, q.probs) + _term(1 - p.probs, zeros, 1 - q.probs)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate / q.rate) - p.rate + q.rate


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    excess = ((p.concentration - q.concentration) * p._expected_logs()).sum(-1)
    return excess + q._log_normaliser() - p._log_normaliser()


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._pair, q._pair)


def _require_same_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _require_same_events(p, q)
    spread = q._squared_distance(p._factor) + q._squared_distance((p.loc - q.loc).unsqueeze(-1))
    return (spread - p.event_shape[0]) * 0.5 + q._log_normaliser() - p._log_normaliser()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    _require_same_events(p, q)
    return summed_over_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
