"""Checkpointing changes what is kept, and nothing else."""

import weakref

import pytest

import autoflow as af
from autoflow import nn
from autoflow.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.ops.harness import assert_same


def directly(function, *args, use_reentrant=None, **kwargs):
    return function(*args, **kwargs)


def block():
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, 4)).double()


def compared(experiment):
    """An experiment's results with checkpointing and without, and the next random numbers."""

    def run(call):
        af.manual_seed(0)
        return [*experiment(call, block(), af.randn(5, 4, dtype=af.float64)), af.rand(3)]

    assert_same(run(checkpoint), run(directly))


def test_gradients_and_random_draws_are_unchanged(either_way):
    def experiment(call, model, x):
        y = call(model, call(model, x, use_reentrant=True), use_reentrant=False)
        (y * af.rand_like(y)).sum().backward()
        return [y, *(parameter.grad for parameter in model.parameters())]

    either_way(lambda: compared(experiment))


def test_containers_closures_and_nesting_work_to_second_order():
    def experiment(call, model, x):
        generator = af.Generator().manual_seed(1)
        hidden = x.requires_grad_().sin()
        derived = hidden * 2

        def function(parts, *, scale):
            noise = af.rand(4, generator=generator)
            y = call(model, parts["x"][0]) * hidden * derived[0] * scale * noise
            return {"y": y, "largest": y.argmax(), "same": derived, "name": parts["name"]}

        result = call(function, {"x": [hidden], "name": "a"}, scale=2.0)
        assert result["name"] == "a"
        sources = [x, *model.parameters()]
        first = af.autograd.grad((result["y"] * result["same"]).square().sum(), sources, create_graph=True)
        return [result["largest"], *first, *af.autograd.grad(sum(g.square().sum() for g in first), sources)]

    compared(experiment)


def test_it_composes_with_the_transforms():
    def experiment(call, model, x):
        def loss(row):
            return call(model, row).square().sum()

        inside = af.func.vmap(af.func.grad(loss), randomness="different")(x.requires_grad_())
        total = af.func.vmap(loss, randomness="different")(x).sum() + inside.square().sum()
        total = total + call(lambda: af.func.vmap(model, randomness="same")(x)).square().sum()
        jacobians = [transform(lambda row: call(model, row))(x[0]) for transform in (af.func.jacrev, af.func.jacfwd)]
        return [inside, *jacobians, *af.autograd.grad(total, [x, *model.parameters()])]

    compared(experiment)


def test_results_kept_on_the_side_and_gradients_taken_inside_count():
    def experiment(call, model, x):
        extras = []

        def function(x):
            energy = model(x).square().sum()
            extras.append(energy.sin())
            return af.autograd.grad(energy, x, create_graph=True)[0]

        total = call(function, x.requires_grad_()).square().sum() + extras[0]
        return af.autograd.grad(total, [x, *model.parameters()])

    compared(experiment)


def test_hooks_fire_once_and_unused_parameters_get_no_gradient():
    model, seen = block(), []
    unused = af.ones(1, requires_grad=True)
    model[0].weight.register_hook(seen.append)
    checkpoint(lambda x: (model(x), unused * 2), af.ones(2, 4).double())[0].sum().backward()
    assert len(seen) == 1 and unused.grad is None


def test_what_the_function_computed_is_not_kept(no_cycle_collector):
    memories = []

    def function(x):
        hidden = x.exp()
        memories.append(weakref.ref(hidden._data))
        return hidden.sin()

    x = af.ones(3, requires_grad=True)
    y = checkpoint(function, x)
    assert memories[0]() is None
    y.sum().backward()
    assert [memory() for memory in memories] == [None, None]


def test_segments_match_the_whole():
    compared(
        lambda call, model, x: af.autograd.grad(
            (model(x) if call is directly else checkpoint_sequential(model, 3, x)).sum(), list(model.parameters())
        )
    )


def test_changes_between_the_two_runs_are_caught():
    model, x = block(), af.ones(2, 4).double()
    with pytest.raises(RuntimeError, match="overwrote an argument"):
        checkpoint(lambda x: model(x.mul_(2)), x)
    y = checkpoint(model, x)
    model[0].weight.data.add_(1)
    with pytest.raises(RuntimeError, match="was overwritten"):
        y.sum().backward()
    y = checkpoint(model, x)
    model[0].weight = nn.Parameter(model[0].weight.detach() * 2)
    with pytest.raises(RuntimeError, match="other parameters"):
        y.sum().backward()


def test_the_function_gets_the_callers_own_containers():
    def block(x, skips):
        skips.append(x.sin() * skips[-1])
        return x.cos() * skips[0]

    def gradient(call):
        x = af.tensor([0.5, 2.0], requires_grad=True)
        skips = [x * 3]
        y = call(block, call(block, x, skips), skips=skips)
        assert len(skips) == 3
        return af.autograd.grad((y + sum(skips)).sum(), x)

    af.testing.assert_close(gradient(checkpoint), gradient(lambda function, *args, **kwargs: function(*args, **kwargs)))
