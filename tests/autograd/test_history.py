"""Hooks, seeds and accumulation, while tensors are written and viewed."""

import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

PROGRAMS = []


def program(function):
    """`function(T, x)` gets a leaf, and returns tensors to compare with PyTorch's."""
    PROGRAMS.append(function)
    return function


@program
def a_hook_stays_with_the_value_before_a_write(T, x):
    y, seen = x * 2, []
    y.register_hook(lambda g: seen.append(g + 0))
    y.mul_(3).sum().backward()
    return seen


@program
def a_hook_on_a_view_changes_only_what_flows_through_it(T, x):
    y = x * 2
    view = y[:2]
    view.register_hook(lambda g: g * 10)
    (view.sum() + y.sum()).backward()
    return [x.grad]


@program
def a_view_follows_its_base_into_a_history(T, x):
    base = T.zeros(3)
    view = base[1:]
    base += x
    view.square().sum().backward()
    return [x.grad]


@program
def a_gradient_accumulates_in_place_even_if_it_is_the_seed(T, x):
    x.grad = held = T.ones(3)
    x.backward(x.grad)
    (x * x.grad).sum().backward()
    return [held, x.grad]


@program
def outputs_and_inputs_may_repeat_and_depend_on_each_other(T, x):
    y = x * 2
    total = (y * y).sum()
    return T.autograd.grad([total, y.sum(), total], [y, x, y])


@program
def a_retained_input_gets_its_gradient_once(T, x):
    y = x * 2
    y.retain_grad()
    (y * y).sum().backward(inputs=[y, x])
    return [y.grad]


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_as_in_pytorch(either_way, function):
    either_way(lambda: assert_same(*(function(T, T.tensor([1.0, 2.0, 3.0], requires_grad=True)) for T in (af, torch))))


def test_grad_may_return_a_view_of_its_seed_but_backward_keeps_a_copy(either_way):
    @either_way
    def _():
        a, b, c = (af.ones(2, size, requires_grad=True) for size in (1, 2, 3))
        seed = af.arange(12.0).reshape(2, 6) * 1
        left, middle, right = af.autograd.grad(af.cat([a, b * 2, c], 1), [a, b, c], seed)
        af.cat([a, b, c], 1).backward(seed)
        assert (left.tolist(), middle.tolist()) == ([[0], [6]], [[2, 4], [14, 16]])
        seed.zero_()
        assert not right.any() and c.grad.tolist() == [[3, 4, 5], [9, 10, 11]]
