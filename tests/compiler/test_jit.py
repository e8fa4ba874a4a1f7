"""A `jit` call does what the plain call would do.

Each habit below is run twice, with its steps plain and with them under `jit`. It changes something only
after several calls, when a compiled plan is in use.
"""

import copy
import inspect
import types

import numpy as np
import pytest

import autoflow as af
from autoflow import nn
from tests.ops.harness import assert_same

HABITS = []


def habit(function):
    HABITS.append(function)
    return function


def network(*middle):
    return nn.Sequential(nn.Linear(4, 6, bias=False), *middle, nn.Sigmoid(), nn.Linear(6, 3))


def training(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss

    return step


@habit
def hyperparameters_change(wrap):
    model = network()
    optimizer = af.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    step = wrap(training(model, optimizer))
    for count in range(12):
        optimizer.param_groups[0].update(lr=0.1 * 0.8**count, momentum=count / 20, weight_decay=count // 8 * 0.1)
        yield step(af.randn(5, 4))
    yield from model.parameters()


@habit
def batch_sizes_and_modes_change(wrap):
    model = network(nn.BatchNorm1d(6), nn.Dropout(0.3))
    step = wrap(training(model, af.optim.Adam(model.parameters())))
    for size, mode in [*[(7, True)] * 4, (2, True), *[(7, False)] * 3, (7, True)]:
        model.train(mode)
        yield step(af.randn(size, 4))
    yield from model.state_dict().values()


@habit
def layers_are_loaded_frozen_and_replaced(wrap):
    model = network()
    step = wrap(training(model, af.optim.SGD(model.parameters(), lr=0.1)))
    changes = [
        lambda: model.load_state_dict(network().state_dict()),
        lambda: setattr(model[0].weight, "data", af.randn(4, 6).T),
        lambda: model[0].weight.requires_grad_(False),
        lambda: setattr(model, "1", nn.ReLU()),
    ]
    for change in changes:
        yield from (step(af.randn(5, 4)) for _ in range(3))
        change()
    yield step(af.randn(5, 4))
    yield from model.parameters()


@habit
def numbers_come_from_anywhere(wrap):
    settings, calls = types.SimpleNamespace(scales=[1.0]), []

    @wrap
    def scaled(x, shift):
        calls.append(None)
        return x * settings.scales[-1] + shift + len(calls) // 5

    for shift in [1, 1, 1, 1, 2, 2.5, -0.0, True, np.float32(3), np.int64(4), af.tensor(5), np.ones(3, "i8")]:
        yield scaled(af.arange(3), shift)
        settings.scales.append(len(calls) if len(calls) % 2 else 0.5)


@habit
def arguments_alias_and_stride(wrap):
    @wrap
    def mix(a, b):
        a.mul_(b)
        return a - b

    choices = [lambda x: af.randn(4, 4)] * 3 + [lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x[1]] * 3
    for choose in choices:
        x = af.randn(4, 4)
        yield from (mix(x, choose(x)), x)


@habit
def slices_move_along_one_buffer(wrap):
    memory = af.randn(40)

    @wrap
    def shift(start):
        before = memory[start : start + 8] * 2
        memory[5:13] += 1
        return before + memory[start : start + 8]

    yield from map(shift, [20, 20, 20, 5, 5, 5, 1, 1, 9, 9, 20])
    yield memory


@habit
def results_are_kept_and_fed_back(wrap):
    weight, kept = af.randn(3, 3), []

    @wrap
    def advance(state, keeps):
        hidden = state @ weight
        if keeps:
            kept.append(hidden[0])
        return hidden.tanh()

    states = [af.randn(2, 3)]
    for count in range(10):
        states.append(advance(states[count // 2], count % 4 == 3))
    yield from (*states, *kept)


@habit
def values_steer_the_python(wrap):
    @wrap
    def shrink(x):
        while x.abs().max() > 1:
            x = x / 2
        return x[x > 0].sum() * x[0].item() + len(repr(x.argmax()))

    yield from (shrink(af.randn(9) * scale) for scale in (0.1, 0.1, 0.1, 9, 0.1, 50))


@habit
def numpy_takes_part(wrap):
    rng, rows, noise = np.random.default_rng(0), np.arange(5), np.zeros(5, "f4")

    @wrap
    def perturb(x):
        picked = x[rows] + af.from_numpy(noise)
        rng.shuffle(rows)
        noise[:] = rng.random(5)
        picked.numpy()[0] = 0
        return picked * x[rows] + af.from_numpy(noise)

    yield from (perturb(af.randn(5)) for _ in range(6))


@habit
def random_numbers_are_drawn(wrap):
    @wrap
    def draw(seed):
        af.rand(7)  # unused, but it moves the stream on
        first = af.randn(50)
        if seed:
            af.manual_seed(seed)
        return first, nn.functional.dropout(af.ones(50)), af.randperm(9), af.randn(50)

    for seed in (0, 0, 0, 5, 5, 5, 0):
        yield from draw(seed)


@habit
def gradients_accumulate_over_calls(wrap):
    model = network()
    optimizer = af.optim.Adam(model.parameters(), lr=0.1)
    accumulate, update = wrap(lambda x: model(x).exp().mean().backward()), wrap(optimizer.step)
    for count in range(1, 13):
        accumulate(af.randn(5, 4))
        yield model[0].weight.grad.clone()
        if count % 3 == 0:
            update()
            optimizer.zero_grad(set_to_none=count < 9)


@habit
def a_compiled_forward_is_differentiated_twice_outside(wrap):
    forward = wrap(network())
    for _ in range(4):
        x = af.randn(5, 4, requires_grad=True)
        (slope,) = af.autograd.grad(forward(x).prod(), x, create_graph=True)
        yield from af.autograd.grad((slope.square() + forward(x * 2).sum()).sum(), [x, *forward.parameters()])


@habit
def the_gradient_mode_changes(wrap):
    forward = wrap(network())
    for enabled in (True, True, True, False, False, False, True):
        with af.set_grad_enabled(enabled):
            y = forward(af.randn(2, 4))
        yield from (y, af.tensor(y.requires_grad))


@habit
def hooks_read_and_replace(wrap):
    model, seen = network(), []
    step = wrap(training(model, af.optim.SGD(model.parameters(), lr=0.1)))
    yield from (step(af.randn(5, 4)) for _ in range(3))
    with model[0].weight.register_hook(lambda g: seen.append(g.sum().item()) or g * len(seen)):
        yield from (step(af.randn(5, 4)) for _ in range(3))
    yield from (step(af.randn(5, 4)), af.tensor(seen), *model.parameters())


@habit
def a_custom_function_computes_in_numpy(wrap):
    class Cube(af.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return af.from_numpy(x.detach().numpy() ** 3)

        @staticmethod
        def backward(ctx, g):
            return g * af.from_numpy(3 * ctx.saved_tensors[0].detach().numpy() ** 2)

    model = network(nn.Identity())
    model[1].register_forward_hook(lambda module, inputs, output: Cube.apply(output))
    step = wrap(training(model, af.optim.SGD(model.parameters(), lr=0.01)))
    yield from (step(af.randn(5, 4)) for _ in range(4))
    yield from model.parameters()


@habit
def calls_nest_and_recurse(wrap):
    @wrap
    def power(x, count):
        return x * power(x, count - 1) if count else wrap(af.ones_like)(x)

    yield from (power(af.randn(3), count) for count in (2, 2, 2, 0, 4, 2))


@habit
def an_exception_leaves_the_earlier_work_done(wrap):
    total, kept = af.zeros(3), []

    @wrap
    def add(x, y):
        total.add_(x)
        kept.append(total * 2)
        total.add_(y)

    for size in (3, 3, 3, 4, 4, 4, 3):
        try:
            add(af.randn(3), af.randn(size))
        except RuntimeError:
            yield total.clone()
    yield from kept


@habit
def instances_share_a_method(wrap):
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(af.randn(3))

        @wrap
        def forward(self, x):
            self.energy = (x * self.gain).square().sum()
            return x * self.gain

    first, second = Gain(), Gain()
    for module in (first, first, first, second, copy.deepcopy(Gain()), first):
        yield from (module(af.randn(3)), module.energy)


@pytest.mark.parametrize("program", HABITS, ids=lambda program: program.__name__)
def test_jit_equals_the_plain_call_when(program):
    def results(wrap):
        af.manual_seed(0)
        return list(program(wrap))

    assert_same(results(af.jit), results(lambda function: function), 2e-6)


def test_prints_happen_on_every_call_and_in_order(capsys):
    @af.jit
    def report(x):
        print((x + 1).tolist(), end=" ")
        print(x.mul_(2).tolist())

    x = af.ones(1)
    for _ in range(3):
        report(x)
    assert capsys.readouterr().out == "[2.0] [2.0]\n[3.0] [4.0]\n[5.0] [8.0]\n"


def test_explain_shows_the_fused_kernels_and_the_reads_between_plans():
    @af.jit
    def step(x):
        scale = x.exp().tanh().sum().item()
        return x * scale

    for _ in range(2):
        step(af.ones(8))
    assert "exp + tanh + sum" in step.explain()
    assert f"test_jit.py:{step.__wrapped__.__code__.co_firstlineno + 2}" in step.explain()


def test_a_wrapped_function_keeps_its_name_and_signature():
    def double(x, factor=2):
        """Twice x."""

    wrapped = af.jit(double)
    assert (wrapped.__name__, wrapped.__doc__) == ("double", "Twice x.")
    assert inspect.signature(wrapped) == inspect.signature(double)


def test_a_wrapped_module_is_still_that_module():
    model = network()
    wrapped = af.jit(model)
    assert wrapped.eval() is wrapped and not model.training
    assert wrapped.state_dict().keys() == model.state_dict().keys()


def test_a_copy_of_a_wrapped_module_has_weights_of_its_own():
    wrapped, x = af.jit(network()), af.ones(1, 4)
    twin, before = copy.deepcopy(wrapped), wrapped(x)
    for parameter in twin.parameters():
        parameter.data.zero_()
    assert wrapped(x).equal(before) and not twin(x).any()


def test_only_callables_are_wrapped():
    with pytest.raises(TypeError, match="jit: expected a function or a Module"):
        af.jit(af.ones(1))
