"""Unusual training loops under `jit`, against the same loops in PyTorch.

Each takes the library and a decorator, and runs for long enough that a compiled plan meets what is unusual.
"""

import copy
import io
import math

import numpy as np
import pytest
import torch

import autoflow as af

LOOPS = []


def loop(function):
    LOOPS.append(function)
    return function


def values(T, seed, *shape):
    return T.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def network(T):
    model = T.nn.Sequential(T.nn.Linear(4, 6), T.nn.Tanh(), T.nn.Linear(6, 4))
    for seed, parameter in enumerate(model.parameters()):
        parameter.data = values(T, seed, *parameter.shape) / 2
    return model


def descend(model, optimizer, x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()


@loop
def the_optimizer_is_edited_between_steps(T, wrap):
    model = network(T)
    optimizer, weight, step = T.optim.Adam(model[0].parameters(), 0.1), model[0].weight, wrap(descend)
    edits = [
        lambda: optimizer.state.clear(),
        lambda: optimizer.state[weight]["exp_avg"].zero_(),
        lambda: optimizer.state[weight].update(exp_avg_sq=T.ones(6, 4), step=T.tensor(0.0)),
        lambda: optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.01}),
        lambda: optimizer.param_groups[0].update(maximize=True, lr=T.tensor(0.05)),
        lambda: optimizer.param_groups[0]["lr"].mul_(2),
    ]
    for edit in edits:
        for seed in range(3):
            step(model, optimizer, values(T, seed, 5, 4))
        edit()
    step(model, optimizer, values(T, 0, 5, 4))
    yield from model.parameters()


@loop
def a_step_is_saved_and_rolled_back(T, wrap):
    model = network(T)
    optimizer = T.optim.Adam(model.parameters(), 0.1)

    @wrap
    def step(x):
        descend(model, optimizer, x)
        T.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
        descend(model, optimizer, x)
        ahead = copy.deepcopy(model.state_dict())
        for part, state in zip((model, optimizer), T.load(io.BytesIO(file.getvalue())), strict=True):
            part.load_state_dict(state)
        return ahead["0.weight"]

    yield from [step(values(T, seed, 5, 4)) for seed in range(4)]


@loop
def weights_are_perturbed_and_put_back(T, wrap):
    model = network(T)
    optimizer = T.optim.SGD(model.parameters(), 0.1, 0.5)

    @wrap
    def step(x):
        originals = [parameter.data.clone() for parameter in model.parameters()]
        descend(model, optimizer, x)
        model(x).square().mean().backward()
        for parameter, original in zip(model.parameters(), originals, strict=True):
            parameter.data = original
        model[2].weight.grad.numpy()[0] += 1
        optimizer.step()

    for seed in range(4):
        step(values(T, seed, 5, 4))
    yield from model.parameters()


@loop
def two_networks_take_turns(T, wrap):
    maker, critic = network(T), network(T)
    optimizers = [T.optim.SGD(model.parameters(), 0.1) for model in (maker, critic)]

    @wrap
    def step(x, trains_maker):
        made = maker(x)
        descend(critic, optimizers[1], made.detach())
        for parameter in critic.parameters():
            parameter.data.clamp_(-0.4, 0.4)
        if trains_maker:
            descend(critic.requires_grad_(False), optimizers[0], made)
            critic.requires_grad_(True)

    for seed in range(9):
        step(values(T, seed, 5, 4), seed % 3 == 2)
    yield from (*maker.parameters(), *critic.parameters())


@loop
def a_worker_is_started_while_its_data_is_pending(T, wrap):
    @wrap
    def total(x, workers):
        loader = T.utils.data.DataLoader(T.utils.data.TensorDataset(x * 2), 4, num_workers=workers)
        return sum(batch.sum(0) for (batch,) in loader)

    yield from (total(values(T, seed, 8, 4), int(seed == 3)) for seed in range(4))


@loop
def numbers_become_special(T, wrap):
    @wrap
    def uses(x, number):
        return 1 / (x * number), x**number, x.clamp(max=number), x > number

    for number in (2.0, 2.0, 2.0, 0.0, -0.0, 1.0, 0.5, -1.0, math.inf, math.nan, 3):
        yield from uses(T.tensor([0.5, 2.0, -1.0]), number)


@loop
def the_default_dtype_changes_in_mid_call(T, wrap):
    @wrap
    def halves(x, dtype):
        before = x / 2
        T.set_default_dtype(dtype)
        try:
            return before, x / 2
        finally:
            T.set_default_dtype(T.float32)

    for dtype in [T.float32] * 3 + [T.float64] * 3:
        yield from halves(T.arange(3), dtype)


@loop
def equal_results_are_written_afterwards(T, wrap):
    twins = wrap(lambda x: (x + 1, x + 1, x.clone(), x * 1, T.zeros(3), T.zeros(3), x.contiguous(), x))
    for seed in range(4):
        yield from [result.add_(number) for number, result in enumerate(twins(values(T, seed, 3)))]


@loop
def numpy_gets_hold_of_a_tensor_late(T, wrap):
    total, arrays = T.zeros(3), []

    @wrap
    def advance():
        doubled = total * 2
        total.add_(1)
        for array in arrays:
            array[1] = array[0] * 3
        return doubled + total

    yield from [advance() for _ in range(3)]
    arrays.append(total[1:].numpy())
    yield from [advance() for _ in range(3)]


@pytest.mark.parametrize("program", LOOPS, ids=lambda program: program.__name__)
def test_jit_gives_pytorchs_results_when(program):
    for ours, theirs in zip(list(program(af, af.jit)), list(program(torch, lambda step: step)), strict=True):
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-4, 1e-5, strict=True)
