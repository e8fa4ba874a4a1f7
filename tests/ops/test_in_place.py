"""In-place methods. Those that are made from a function share its record, so here is what the making adds."""

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

CALLS = {
    "add_": lambda x, y: x.add_(y, alpha=2),
    "addcmul_": lambda x, y: x.addcmul_(y, y, value=0.5),
    "addmm_": lambda x, y: x.addmm_(y, y.T, beta=0.5),
    "atan2_": lambda x, y: x.atan2_(y),
    "clamp_": lambda x, y: x.clamp_(max=0.5),
    "cumprod_": lambda x, y: x.cumprod_(1),
    "div_": lambda x, y: x.div_(0.3, rounding_mode="floor"),
    "erfinv_": lambda x, y: x.erfinv_(),
    "lerp_": lambda x, y: x.lerp_(y, 0.3),
    "logit_": lambda x, y: x.logit_(0.3),
    "lt_": lambda x, y: x.lt_(y),
    "masked_fill_": lambda x, y: x.masked_fill_(y > 0.5, 2),
    "masked_scatter_": lambda x, y: x.masked_scatter_(y > 0.5, y),
    "nan_to_num_": lambda x, y: x.nan_to_num_(),
    "pow_": lambda x, y: x.pow_(2),
    "renorm_": lambda x, y: x.renorm_(2, 0, 0.5),
    "scatter_reduce_": lambda x, y: x.scatter_reduce_(0, y.argsort(0), y, "sum"),
    "sinc_": lambda x, y: x.sinc_(),
    "tril_": lambda x, y: x.tril_(-1),
    "xlogy_": lambda x, y: x.xlogy_(y),
}


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_write_to_a_view_reaches_its_base_and_its_gradient(name, tracked):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4, 4))

    def run(T):
        source = T.tensor(values, requires_grad=tracked)
        base = source * 1
        view = base[1].T
        assert CALLS[name](view, source[2]) is view
        return [base, *(T.autograd.grad(base.sin().sum(), source) if tracked else [])]

    assert_same(run(af), run(torch))


def test_every_in_place_form_that_pytorch_has_of_an_op_exists():
    methods = [name for name in vars(af.Tensor) if not name.startswith("_")]
    lacking = {name for name in methods if hasattr(torch.Tensor, f"{name}_") and not hasattr(af.Tensor, f"{name}_")}
    assert lacking == {"as_strided"}
