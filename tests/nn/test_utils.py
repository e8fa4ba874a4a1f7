"""Gradient clipping, parameter vectors, and computed weights."""

import math

import pytest
import torch

import autoflow as af
from autoflow import nn
from autoflow.nn.utils import parametrize
from tests.nn.twins import normal, twins
from tests.ops.harness import assert_same


def with_gradients(T):
    parameters = [T.nn.Parameter(T.zeros(shape)) for shape in ((3, 4), (5,), (), (2,))]
    for parameter in parameters[:3]:
        parameter.grad = T.tensor(normal(*parameter.shape))
    return parameters


@pytest.mark.parametrize("arguments", [(1.0,), (100,), (1.0, 1), (0.5, 3.0), (0.5, "inf")])
def test_clipping_the_norm_matches_pytorch(arguments, either_way):
    def clipped(T):
        parameters = with_gradients(T)
        return [T.nn.utils.clip_grad_norm_(iter(parameters), *arguments), *(p.grad for p in parameters[:3])]

    either_way(lambda: assert_same(clipped(af), clipped(torch)))


def test_clipping_values_matches_pytorch():
    ours, theirs = with_gradients(af), with_gradients(torch)
    nn.utils.clip_grad_value_(ours, 0.5), torch.nn.utils.clip_grad_value_(theirs, 0.5)
    assert_same([p.grad for p in ours[:3]], [p.grad for p in theirs[:3]])


def test_huge_gradients_are_clipped_and_not_zeroed():
    parameter = nn.Parameter(af.zeros(4))
    parameter.grad = af.full((4,), 1e20)
    assert_same([nn.utils.clip_grad_norm_(parameter, 1), parameter.grad], [af.tensor(2e20), af.full((4,), 0.5)])


def test_a_non_finite_norm_raises_on_request_and_changes_nothing():
    parameters = with_gradients(af)
    parameters[0].grad[0] = math.inf
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert_same(parameters[1].grad, normal(5))


def test_no_gradients_have_norm_zero():
    assert nn.utils.clip_grad_norm_(nn.Linear(1, 1).parameters(), 1).item() == 0


def test_the_two_halves_of_clipping_make_the_whole():
    halves, whole = with_gradients(af), with_gradients(af)
    nn.utils.clip_grads_with_norm_(halves, 1, nn.utils.get_total_norm(p.grad for p in halves[:3]))
    nn.utils.clip_grad_norm_(whole, 1)
    assert_same(halves[0].grad, whole[0].grad)


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(af.arange(6.0), layer.parameters())
    assert layer.weight.tolist() == [[0, 1], [2, 3]] and layer.bias.requires_grad
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="for 6 values"):
        nn.utils.vector_to_parameters(af.ones(5), layer.parameters())


@pytest.mark.parametrize(
    ("add", "remove"),
    [
        (nn.utils.weight_norm, nn.utils.remove_weight_norm),
        (nn.utils.spectral_norm, nn.utils.remove_spectral_norm),
        (nn.utils.parametrizations.weight_norm, parametrize.remove_parametrizations),
        (nn.utils.parametrizations.spectral_norm, parametrize.remove_parametrizations),
    ],
)
def test_removing_a_norm_keeps_the_function(add, remove):
    af.manual_seed(0)
    layer, x = add(nn.Linear(3, 2)), af.tensor(normal(3))
    (layer(x) + layer(x)).sum().backward()  # as a GAN's discriminator is called
    wanted = layer.eval()(x)
    remove(layer, "weight")
    assert type(layer) is nn.Linear and sorted(layer.state_dict()) == ["bias", "weight"]
    assert_same(layer(x), wanted)
    with pytest.raises(ValueError, match="'weight'"):
        remove(layer, "weight")


@pytest.mark.parametrize("add", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_brings_the_largest_singular_value_to_one(add):
    af.manual_seed(0)
    layer = add(nn.Linear(5, 4), n_power_iterations=50)
    layer(af.ones(5))
    assert torch.linalg.svdvals(torch.tensor(layer.weight.tolist()))[0].item() == pytest.approx(1, abs=1e-4)


def test_a_chain_of_parametrizations_matches_pytorch():
    def build(T):
        class Doubled(T.nn.Module):
            def forward(self, x):
                return x * 2

            def right_inverse(self, x):
                return x / 2

        layer = T.nn.Linear(2, 2)
        for name, step in (("weight", Doubled()), ("weight", T.nn.Tanh()), ("bias", Doubled())):
            T.nn.utils.parametrize.register_parametrization(layer, name, step)
        return layer

    ours, theirs = twins(build)
    ours.bias, theirs.bias = af.ones(2), torch.ones(2)
    assert_same([ours(af.ones(2)), *ours.parameters()], [theirs(torch.ones(2)), *theirs.parameters()])


def test_a_parametrization_that_changes_the_shape_is_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]
