"""What freezing, retaining and views under `no_grad` do to gradients, against PyTorch."""

import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same


def start(T):
    x = T.tensor([1.0, 2.0, 3.0], requires_grad=True)
    return x, x * 2


def retained_then_written(T):
    x, y = start(T)
    y.retain_grad()
    y.mul_(3).square().sum().backward()
    return x.grad, y.grad


def retained_view_of_a_written_base(T):
    x, y = start(T)
    view = y[1:]
    view.retain_grad()
    y.mul_(3)
    view.square().sum().backward()
    return x.grad, view.grad


def frozen_and_thawed_before_backward(T):
    x, y = start(T)
    x.requires_grad_(False).requires_grad_(True)
    (y * x).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "experiment", [retained_then_written, retained_view_of_a_written_base, frozen_and_thawed_before_backward]
)
def test_gradients_match_pytorch(experiment):
    assert_same(experiment(af), experiment(torch))


@pytest.mark.parametrize("change", [lambda view: view.mul_(5), lambda view: view.zero_()])
def test_a_view_made_under_no_grad_is_written_only_there(change):
    _, y = start(af)
    with af.no_grad():
        view = y[:2]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        change(view)
    assert y.tolist() == [2, 4, 6]
    with af.no_grad():
        change(view)


def test_variable_makes_a_leaf_over_the_same_memory():
    _, y = start(af)
    variable = af.autograd.Variable(y, requires_grad=True)
    y.data.add_(1)
    assert variable.is_leaf and variable.tolist() == [3, 5, 7] and isinstance(y, af.autograd.Variable)


def test_older_programs_may_pass_volatile_and_delete_a_gradient():
    x = af.autograd.Variable(af.ones(1), requires_grad=True, volatile=False)
    (x * 2).backward()
    del x.grad
    assert x.grad is None


def test_the_retained_gradient_is_that_after_all_hooks():
    y = af.ones(1, requires_grad=True) * 2
    y.retain_grad()
    y.register_hook(lambda gradient: gradient * 10)
    y.backward()
    assert y.grad.item() == 10


def test_a_generator_under_no_grad_handles_errors_and_closing_in_that_mode():
    seen = []

    @af.no_grad()
    def steps():
        try:
            yield
        except KeyError:
            yield af.is_grad_enabled()
        finally:
            seen.append(af.is_grad_enabled())

    generator = steps()
    next(generator)
    assert generator.throw(KeyError()) is False and af.is_grad_enabled()
    generator.close()
    assert seen == [False]
