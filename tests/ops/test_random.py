"""Random draws: their distributions, their independence, and their streams. Bounds are about five deviations."""

import math
import os

import numpy as np
import pytest
import torch

import autoflow as af

COUNT = 200_000

DRAWS = {
    "rand": lambda T: T.rand(COUNT),
    "randn": lambda T: T.randn(COUNT),
    "rand_like": lambda T: T.rand_like(T.empty(COUNT, dtype=T.float64)),
    "randn_like": lambda T: T.randn_like(T.empty(COUNT, dtype=T.float16)),
    "randint": lambda T: T.randint(-3, 4, (COUNT,)),
    "randint_like": lambda T: T.randint_like(T.empty(COUNT), 5),
    "randperm": lambda T: T.randperm(COUNT),
    "normal": lambda T: T.normal(T.full((COUNT,), 2.0), 3.0) + T.normal(1, 0.5, size=(COUNT,)),
    "bernoulli": lambda T: T.bernoulli(T.full((COUNT,), 0.3)),
    "poisson": lambda T: T.poisson(T.full((COUNT,), 3.5)),
    "multinomial": lambda T: T.tensor([1.0, 0, 5, 2]).multinomial(COUNT, replacement=True),
    "multinomial/one": lambda T: T.multinomial(T.tensor([0, 1.0, 5, 2, 0]).expand(COUNT, 5), 1)[:, 0],
    "multinomial/distinct": lambda T: T.multinomial(T.tensor([1.0, 0, 5, 2]).expand(COUNT, 4), 3)[:, 1],
    "bernoulli_": lambda T: T.empty(COUNT).bernoulli_(0.8),
    "uniform_": lambda T: T.empty(COUNT).uniform_(-2, 5),
    "normal_": lambda T: T.empty(COUNT, dtype=T.float64).normal_(1, 0.1),
    "random_": lambda T: T.empty(COUNT).random_(2, 9) + T.empty(COUNT, dtype=T.uint8).random_(),
    "exponential_": lambda T: T.empty(COUNT).exponential_(2),
    "cauchy_": lambda T: T.empty(COUNT).cauchy_(1, 2),
    "log_normal_": lambda T: T.empty(COUNT).log_normal_(0.5, 0.3),
}
each_draw = pytest.mark.parametrize("name", DRAWS)


@pytest.fixture(autouse=True)
def seeded():
    af.manual_seed(0)
    torch.manual_seed(0)


@each_draw
def test_draws_are_distributed_as_pytorchs(name):
    ours, theirs = (np.sort(DRAWS[name](T).numpy()) for T in (af, torch))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    levels = theirs[:: COUNT // 1000]
    gap = np.abs(ours.searchsorted(levels, "right") - theirs.searchsorted(levels, "right")).max() / COUNT
    assert gap < 2.7 * math.sqrt(2 / COUNT)  # Kolmogorov and Smirnov's bound for one chance in a million


@each_draw
def test_neighbours_and_successive_calls_are_independent(name):
    first, second = (DRAWS[name](af).numpy() for _ in range(2))
    first, second = (x > np.quantile(x, 0.1) for x in (first, second))
    for a, b in [(first, second), (first[1:], first[:-1]), (first[16:], first[:-16]), (first[1:], second[:-1])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 5 / math.sqrt(COUNT)


@each_draw
def test_a_seed_gives_the_same_draws_under_jit_and_on_any_threads(name, set_threads):
    def three(draw):
        af.manual_seed(7)
        return af.stack([draw(af) for _ in range(3)])

    expected = three(DRAWS[name])
    set_threads(1)
    assert af.equal(three(af.jit(DRAWS[name])), expected)


def test_normal_draws_reach_the_tails():
    assert 80 < (af.randn(2_000_000).abs() > 4).sum() < 180  # 127 are expected


@pytest.mark.parametrize("dtype", [af.float16, af.bfloat16, af.float32])
def test_uniform_draws_stay_below_the_upper_bound(dtype):
    assert af.rand(COUNT, dtype=dtype).max() < 1


def test_a_permutation_has_every_value_and_every_order_is_as_likely():
    assert af.randperm(1000).sort().values.tolist() == list(range(1000))
    counts = af.stack([af.randperm(3) for _ in range(3000)]).unique(dim=0, return_counts=True)[1]
    assert len(counts) == 6 and (counts - 500).abs().max() < 100


def test_draws_without_replacement_are_distinct():
    assert af.multinomial(af.rand(50, 9), 9).sort().values.eq(af.arange(9)).all()


def test_a_generator_has_a_stream_of_its_own():
    generator, before = af.Generator().manual_seed(3), af.get_rng_state()
    first = af.randn(5, generator=generator)
    assert af.equal(af.get_rng_state(), before)
    af.manual_seed(3)
    assert af.equal(af.randn(5), first) and af.initial_seed() == 3


def test_a_stream_can_be_taken_back():
    state = af.get_rng_state()
    with af.random.fork_rng():
        first = af.rand(5)
    assert af.equal(af.rand(5), first)
    af.set_rng_state(state)
    assert af.equal(af.rand(5), first)


def test_a_session_draws_afresh_in_each_run():
    graph = af.Graph()
    weights = graph.placeholder("weights", af.float32, (None, 50))
    draws = [af.multinomial(weights, 1), af.normal(weights, 1.0), af.poisson(weights)]
    with af.Session(graph) as session:
        for draw in draws:
            first, second = (session.runner().feed(weights, af.ones(20, 50)).fetch(draw).run()[0] for _ in range(2))
            assert not af.equal(first, second)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_draw_different_numbers(python):
    code = """
import os, autoflow as af
af.manual_seed(0)
for _ in range(2):
    if not os.fork():
        print(af.randint(2**62, ()).item(), flush=True)
        os._exit(0)
    os.wait()
print(af.randint(2**62, ()).item())
"""
    assert len(set(python(code).split())) == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: af.randint(3, 3, (1,)),
        lambda: af.rand(2, dtype=af.int64),
        lambda: af.bernoulli(af.tensor([1.5])),
        lambda: af.normal(af.zeros(2), af.tensor([1.0, -1.0])),
        lambda: af.poisson(af.tensor([-1.0])),
        lambda: af.empty(2).exponential_(0),
        lambda: af.multinomial(af.ones(3), 4),
        *(lambda bad=bad: af.multinomial(af.tensor([0.0, bad]), 1) for bad in (0.0, -1.0, math.nan, math.inf)),
    ],
)
def test_impossible_draws_are_refused(draw):
    with pytest.raises(RuntimeError, match=r"^\w+: "):
        draw()
