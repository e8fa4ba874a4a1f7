"""Every distribution against PyTorch's formulas, and its draws against its own moments."""

import math
import pickle

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import distributions
from tests.ops.harness import assert_same


def _mixture(D, a, b):
    components = D.Independent(D.Normal(a.unsqueeze(-1) * b, b.unsqueeze(-1)), 1)
    return D.MixtureSameFamily(D.Categorical(logits=a), components)


def _covariance(a, b):
    return a.mT @ a + b.diag_embed()


def _squashed(D, a, b):
    return D.TransformedDistribution(D.Normal(a, b / 4), [D.TanhTransform(), D.AffineTransform(1.0, b, event_dim=1)])


# Each takes a real (2, 3) tensor and a positive (3,) one.
FAMILIES = {
    "Normal": lambda D, a, b: D.Normal(a, b),
    "Normal/number": lambda D, a, b: D.Normal(a * b, 2),
    "LogNormal": lambda D, a, b: D.LogNormal(a, b / 4),
    "Laplace": lambda D, a, b: D.Laplace(a, b),
    "Cauchy": lambda D, a, b: D.Cauchy(a, b),
    "Gumbel": lambda D, a, b: D.Gumbel(a, b),
    "Uniform": lambda D, a, b: D.Uniform(a - b, a + b),
    "Exponential": lambda D, a, b: D.Exponential(a.exp() * b),
    "Gamma": lambda D, a, b: D.Gamma(a.exp(), b),
    "Beta": lambda D, a, b: D.Beta(a.exp() + 0.5, b),
    "Dirichlet": lambda D, a, b: D.Dirichlet(a.exp() + b),
    "StudentT": lambda D, a, b: D.StudentT(b + 9, a, b),
    "Bernoulli/logits": lambda D, a, b: D.Bernoulli(logits=a * b),
    "Bernoulli/probs": lambda D, a, b: D.Bernoulli((a * b).sigmoid()),
    "Categorical/logits": lambda D, a, b: D.Categorical(logits=a * b),
    "Categorical/probs": lambda D, a, b: D.Categorical(a.exp() * b),
    "OneHotCategorical": lambda D, a, b: D.OneHotCategorical(logits=a * b),
    "OneHotCategoricalStraightThrough": lambda D, a, b: D.OneHotCategoricalStraightThrough(a.exp() * b),
    "Multinomial": lambda D, a, b: D.Multinomial(5, logits=a * b),
    "Poisson": lambda D, a, b: D.Poisson(a.exp() * b),
    "Independent": lambda D, a, b: D.Independent(D.Normal(a, b), 1),
    "MultivariateNormal/covariance": lambda D, a, b: D.MultivariateNormal(a, _covariance(a, b)),
    "MultivariateNormal/precision": lambda D, a, b: D.MultivariateNormal(b, precision_matrix=_covariance(a, b)),
    "MultivariateNormal/factor": lambda D, a, b: D.MultivariateNormal(b, scale_tril=(a.exp() * b).diag_embed()),
    "MixtureSameFamily": _mixture,
    "TransformedDistribution/tanh": _squashed,
    "TransformedDistribution/sigmoid": lambda D, a, b: D.TransformedDistribution(
        D.Normal(a, b), D.ComposeTransform([D.SoftplusTransform(), D.ExpTransform().inv, D.SigmoidTransform()])
    ),
}
each_family = pytest.mark.parametrize("family", FAMILIES)
_WITHOUT_DIVERGENCE = ("Cauchy", "Gumbel", "StudentT", "Mixture", "Multinomial", "Transformed")
_DIGAMMA_TOLERANCE = 1e-2  # in float64, a part in 1e8: PyTorch's trigamma has no more digits


def _parameters(T, seed=0):
    rng = np.random.default_rng(seed)
    return [T.tensor(x, requires_grad=True) for x in (rng.uniform(-1, 1, (2, 3)), rng.uniform(0.5, 2, 3))]


def _build(T, family, parameters=None):
    return FAMILIES[family](T.distributions, *(parameters or _parameters(T)))


def _with_gradients(T, result, parameters):
    finite = result[result.isfinite()]
    if not finite.requires_grad:
        return [result, *map(T.zeros_like, parameters)]
    return [result, *T.autograd.grad(finite.sin().sum(), parameters, materialize_grads=True)]


def _defined(compute):
    try:
        return compute(af) is not None
    except NotImplementedError:
        return False


def test_every_distribution_has_a_case():
    classes = {name for name in distributions.__all__ if isinstance(getattr(distributions, name), type)}
    wanted = {name for name in classes if issubclass(getattr(distributions, name), distributions.Distribution)}
    assert wanted - {"Distribution"} == {family.partition("/")[0] for family in FAMILIES}


@each_family
def test_formulas_and_their_gradients_match_pytorch(family):
    torch.manual_seed(0)
    draws = _build(torch, family).sample((4,)).numpy()
    formulas = {
        "log_prob": lambda T, p: p.log_prob(T.tensor(draws)),
        "cdf": lambda T, p: p.cdf(T.tensor(draws)),
        "icdf": lambda T, p: p.icdf(T.tensor(draws).sigmoid()),
        "entropy": lambda T, p: p.entropy(),
        **{name: lambda T, p, name=name: getattr(p, name) for name in ["mean", "mode", "stddev"]},
        "expand": lambda T, p: p.expand((4, *p.batch_shape)).log_prob(T.tensor(draws[0])),
    }
    for name, formula in formulas.items():

        def compute(T, formula=formula):
            parameters = _parameters(T)
            return _with_gradients(T, formula(T, _build(T, family, parameters)), parameters)

        if name == "log_prob" or _defined(compute):
            assert_same(compute(af), compute(torch), _DIGAMMA_TOLERANCE)


def test_modes_at_the_edges_and_counts_of_impossible_choices_match_pytorch():
    def compute(T):
        shapes, D = T.tensor([0.3, 0.6, 1.0, 2.0]), T.distributions
        counts = D.Multinomial(2, logits=T.tensor([0.0, -math.inf, 1.0]))
        return [D.Beta(shapes[:, None], shapes).mode, counts.log_prob(T.tensor([[1.0, 0, 1], [1, 1, 0]]))]

    assert_same(compute(af), compute(torch))


@pytest.mark.parametrize("family", [f for f in FAMILIES if not f.startswith(_WITHOUT_DIVERGENCE)])
def test_divergences_and_their_gradients_match_pytorch(family):
    def compute(T):
        first, second = _parameters(T), _parameters(T, 1)
        divergence = T.distributions.kl_divergence(_build(T, family, first), _build(T, family, second))
        return _with_gradients(T, divergence, first + second)

    assert_same(compute(af), compute(torch), _DIGAMMA_TOLERANCE)


@each_family
def test_draws_are_distributed_as_pytorchs(family):
    af.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (_build(T, family).sample((20_000,)) for T in (af, torch))
    assert not ours.requires_grad
    ours, theirs = ours.numpy(), theirs.numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for level in np.quantile(theirs, [0.05, 0.3, 0.5, 0.7, 0.95], axis=0):
        np.testing.assert_allclose((ours <= level).mean(0), (theirs <= level).mean(0), atol=0.022)  # 4.4 deviations


@pytest.mark.parametrize("family", ["Normal", "Uniform", "Gumbel", "Gamma", "Beta", "Dirichlet", "StudentT"])
def test_reparameterised_draws_have_the_gradient_of_the_mean(family):
    af.manual_seed(0)
    parameters = _parameters(af)
    distribution = _build(af, family, parameters)
    estimate, exact = (
        af.autograd.grad(mean[..., :2].sum(), parameters, retain_graph=True, materialize_grads=True)
        for mean in (distribution.rsample((50_000,)).mean(0), distribution.mean)
    )
    af.testing.assert_close(estimate, exact, rtol=0.03, atol=0.03)


def test_a_gamma_draw_refuses_a_second_derivative():
    shape = af.tensor([2.0], requires_grad=True)
    (slope,) = af.autograd.grad(distributions.Gamma(shape, 1.0).rsample(), shape, create_graph=True)
    with pytest.raises(NotImplementedError, match="once only"):
        slope.backward()


def test_masked_choices_are_never_drawn_and_have_finite_gradients():
    logits = af.tensor([0.3, 0.0, -0.2], requires_grad=True)
    masked = distributions.Categorical(logits=logits + af.tensor([0, -math.inf, 0]))
    assert (masked.sample((2000,)) != 1).all()
    (masked.entropy() + distributions.kl_divergence(masked, distributions.Categorical(logits=logits))).backward()
    assert logits.grad.isfinite().all()


def test_sampling_first_does_not_cut_a_derived_parameter_from_its_history():
    choices = distributions.Categorical(logits=af.zeros(3, requires_grad=True))
    with af.no_grad():
        choices.sample()
    assert choices.probs.requires_grad


def test_a_cached_transform_inverts_a_saturated_result():
    squashed = distributions.TransformedDistribution(
        distributions.Normal(20.0, 1.0), distributions.TanhTransform(cache_size=1)
    )
    assert squashed.log_prob(squashed.rsample((9,))).isfinite().all()


@pytest.mark.parametrize(
    "make",
    [
        lambda **named: distributions.Normal(af.tensor([math.nan]), 1.0, **named),
        lambda **named: distributions.Normal(0.0, 0.0, **named),
        lambda **named: distributions.Uniform(1.0, 1.0, **named),
        lambda **named: distributions.Categorical(af.tensor([2.0, -1.0]), **named),
        lambda **named: distributions.Bernoulli(0.5, **named).log_prob(af.tensor(0.5)),
        lambda **named: distributions.MultivariateNormal(af.zeros(2), scale_tril=af.ones(2, 2), **named),
    ],
)
def test_bad_parameters_and_values_are_refused_unless_validation_is_off(make, either_way):
    with pytest.raises(ValueError, match=r"^\w+: .* must be "):
        either_way(make)
    make(validate_args=False)


def test_a_policy_step_is_the_same_under_jit():
    def step(logits):
        policy = distributions.Categorical(logits=logits)
        action = policy.sample()
        return action, af.autograd.grad((policy.log_prob(action) + policy.entropy()).sum(), logits)[0]

    def run(function):
        af.manual_seed(0)
        return [part for _ in range(3) for part in function(_parameters(af)[0])]

    assert_same(run(af.jit(step)), run(step))


@each_family
def test_a_pickled_distribution_is_the_same(family):
    distribution = _build(af, family, [parameter.detach() for parameter in _parameters(af)])
    draw = distribution.sample()
    assert_same(pickle.loads(pickle.dumps(distribution)).log_prob(draw), distribution.log_prob(draw))


def test_a_distribution_follows_changes_to_its_attributes():
    def changed(T):
        D = T.distributions
        uniform, shifted = D.Uniform(0.0, 1.0), D.TransformedDistribution(D.Uniform(0.0, 1.0), [D.ExpTransform()])
        uniform.high = uniform.high * 3
        shifted.transforms.append(D.AffineTransform(-10.0, 1.0))
        return [uniform.log_prob(T.tensor(2.0)), shifted.log_prob(T.tensor(-8.0)), shifted.sample() < 0]

    assert_same(changed(af), changed(torch))
