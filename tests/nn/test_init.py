"""Starting values have the distributions that PyTorch gives them."""

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow.nn import init
from tests.ops.harness import assert_same


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("uniform_", (-1, 3)), ("normal_", (1, 2)), ("trunc_normal_", (0, 0.02)), ("trunc_normal_", (1, 2, 0, 1.5)),
        ("xavier_uniform_", (2,)), ("xavier_normal_", ()), ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")), ("orthogonal_", (2,)),
    ],
)  # fmt: skip
def test_random_values_are_distributed_as_in_pytorch(name, arguments):
    af.manual_seed(0), torch.manual_seed(0)
    filled = [getattr(T.nn.init, name)(T.nn.Parameter(T.empty(200, 50, 3, 3)), *arguments) for T in (af, torch)]
    ours, theirs = (np.quantile(x.detach().numpy(), np.linspace(0.01, 0.99, 15)) for x in filled)
    np.testing.assert_allclose(ours, theirs, 0, 0.02 * np.ptp(theirs))
    assert filled[0].is_leaf


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("constant_", (2,), (3,)),
        ("zeros_", (2,), ()),
        ("ones_", (), ()),
        ("eye_", (2, 3), ()),
        ("eye", (3, 2), ()),
        ("dirac_", (6, 2, 3, 4), (2,)),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")  # PyTorch's, about the older spellings
def test_fixed_values_match_pytorch(name, shape, arguments):
    assert_same(*(getattr(T.nn.init, name)(T.nn.Parameter(T.full(shape, 7.0)), *arguments) for T in (af, torch)))


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal_rows_or_columns_are_orthonormal(shape):
    matrix = init.orthogonal_(af.empty(shape), 2).flatten(1)
    short = matrix if shape[0] < 7 else matrix.T
    assert_same(short @ short.T, af.eye(len(short)) * 4)


@pytest.mark.parametrize(
    "arguments", [("tanh",), ("relu",), ("selu",), ("conv2d",), ("leaky_relu",), ("leaky_relu", 0.2)]
)
def test_gains_match_pytorch(arguments):
    assert init.calculate_gain(*arguments) == pytest.approx(torch.nn.init.calculate_gain(*arguments))


@pytest.mark.parametrize(
    "function", [init.xavier_normal_, init.kaiming_uniform_, init.orthogonal_, init.eye_, init.dirac_]
)
def test_a_vector_has_no_fans(function):
    with pytest.raises(ValueError, match=r"\(3,\)"):
        function(af.empty(3))
