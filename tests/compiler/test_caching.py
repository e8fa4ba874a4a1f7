"""What is compiled again, and what is not."""

import pytest

import autoflow as af
from autoflow.compiler.caching import BoundedCache
from autoflow.compiler.plan import Plan
from autoflow.kernels import loader


@pytest.fixture
def plans(monkeypatch):
    """The plans that are built during a test."""
    built, build = [], Plan.__init__
    monkeypatch.setattr(
        Plan, "__init__", lambda plan, *arguments, **named: built.append(plan) or build(plan, *arguments, **named)
    )
    return built


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
def test_changing_numbers_and_moving_batches_build_no_plan(plans, wrap):
    model, data = af.nn.Linear(11, 3), af.randn(400, 11)
    optimizer = af.optim.AdamW(model.parameters())

    @wrap
    def step(x, count):
        optimizer.param_groups[0].update(lr=0.1 / count, betas=(count / 100, 0.99), weight_decay=1 / count)
        optimizer.zero_grad()
        y = af.nn.functional.dropout(model(x), count / 100).clamp(-count / 3, count / 7)
        y = af.nn.functional.leaky_relu(y, count / 50).masked_fill(y > 1 / count, count / 9)
        (y.abs().add(count, alpha=count / 11).pow(1.001 + count / 100) + af.full((3,), count / 13)).mean().backward()
        optimizer.step()

    for count in range(1, 40):
        if count == 5:
            assert plans
            plans.clear()
        step(data[count * 8 : count * 8 + 8], count)
    assert plans == []


def test_a_sequence_is_compiled_on_its_second_run_and_not_before(plans):
    x = af.ones(13)
    x.exp(), x.tanh()
    plans.clear()
    chain = af.jit(lambda length: [x.exp().tanh() for _ in range(length)])
    for length in range(1, 20):
        chain(length)
    assert plans == []
    chain(7), chain(7)
    assert len(plans) == 1


def test_a_chain_of_elementwise_ops_and_row_totals_is_one_launch(plans):
    @af.jit
    def normalised(x):
        centred = x - x.mean(1, True)
        return (centred * centred.square().mean(1, True).rsqrt()).tanh()

    for _ in range(2):
        normalised(af.ones(9, 37))
    assert len(plans[-1].launches) == 1


def test_a_new_batch_size_needs_no_new_kernel():
    model = af.nn.Sequential(af.nn.Linear(32, 64), af.nn.GELU(), af.nn.Linear(64, 32))
    step = af.jit(lambda x: model(x).square().mean().backward())
    for size in (48, 48, 48, 48):
        step(af.ones(size, 32))
    loaded = set(loader._addresses)
    for size in (72, 72, 96, 96):
        step(af.ones(size, 32))
    assert set(loader._addresses) == loaded


def test_a_bounded_cache_keeps_the_newest_within_its_limit():
    cache = BoundedCache(100)
    for key in range(1000):
        assert cache.store(key, -key, 2) == cache[key] == -key
        assert len(cache) <= 50
    assert set(cache) >= set(range(980, 1000))
