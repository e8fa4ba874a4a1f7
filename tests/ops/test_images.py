"""Padding, resizing and pooling, beyond what their records cover."""

import numpy as np
import pytest
import torch

import autoflow as af
import autoflow.nn.functional as F
from autoflow.autograd import dispatch
from tests.ops.harness import assert_same

IMAGES = np.random.default_rng(0).standard_normal((2, 37, 5, 7))
LAYOUTS = pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])


def _value_and_gradient(T, name, layout, *args, **settings):
    x = T.tensor(IMAGES).contiguous(memory_format=getattr(T, layout)).requires_grad_()
    y = getattr(T.nn.functional, name)(x, *args, **settings)
    return y, T.autograd.grad(y, x, T.tensor(np.cos(np.arange(y.numel())).reshape(y.shape)))[0]


def _assert_as_in_pytorch(*args, **settings):
    assert_same(*(_value_and_gradient(T, *args, **settings) for T in (af, torch)))


@LAYOUTS
@pytest.mark.parametrize(
    "window", [(2,), ((5, 2), (1, 2)), (2, 2, 0, 1, True), (3, 2, 1), (2, 3), (2, 1, 1, 2)], ids=str
)
def test_max_pooling_with_gaps_overlaps_and_leftover_pixels(layout, window):
    _assert_as_in_pytorch("max_pool2d", layout, *window)


@LAYOUTS
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_adds_and_cuts(layout, mode):
    _assert_as_in_pytorch("pad", layout, (-1, 2, 1, -2), mode)


@LAYOUTS
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(2, 3), (3, 20), (11, 8)], ids=str)
def test_resizing_shrinks_and_enlarges(layout, mode, size):
    _assert_as_in_pytorch("interpolate", layout, size, mode=mode)


@pytest.mark.parametrize("factor", [1.1, 2.1, (2.1, 20.0)], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_a_factor_that_rounds_to_a_whole_multiple(mode, factor):
    """PyTorch's gradient is not always that of its own values here, so ours is checked as the transpose of them."""
    x = af.tensor(IMAGES, requires_grad=True)
    y = F.interpolate(x, scale_factor=factor, mode=mode)
    assert_same(y, torch.nn.functional.interpolate(torch.tensor(IMAGES), scale_factor=factor, mode=mode))
    (gradient,) = af.autograd.grad(y, x, y.detach())
    assert (gradient * x).sum().item() == pytest.approx(y.square().sum().item(), rel=1e-12)


def test_antialiasing_leaves_a_dimension_that_keeps_its_size():
    settings = {"scale_factor": (1.1, 0.5), "mode": "bilinear", "antialias": True}
    assert_same(*(T.nn.functional.interpolate(T.tensor(IMAGES), **settings) for T in (af, torch)))


def test_antialiasing_to_a_width_of_one_is_the_transpose_of_that_to_a_height_of_one():
    """To a width of 1, PyTorch repeats the first row."""
    settings = {"mode": "bicubic", "antialias": True}
    wide = torch.nn.functional.interpolate(torch.tensor(IMAGES).mT.contiguous(), (1, 3), **settings)
    assert_same(F.interpolate(af.tensor(IMAGES), (3, 1), **settings), wide.mT)


@pytest.mark.parametrize(
    "function",
    [
        lambda T, x: T.nn.functional.pad(x, (1, -2), value=3.0),
        lambda T, x: T.nn.functional.pad(x, (1, 2, 2, 0), "circular"),
        lambda T, x: T.nn.functional.interpolate(x, (4, 9)),
        lambda T, x: T.nn.functional.interpolate(x, (4, 9), mode="bilinear"),
        lambda T, x: T.nn.functional.unfold(x, 2),
    ],
)
def test_the_operand_of_a_linear_op_may_be_overwritten_before_backward(function):
    def gradient(T):
        x = T.tensor(IMAGES, requires_grad=True)
        operand = x * 2
        result = function(T, operand)
        operand.zero_()
        return T.autograd.grad(result.square().sum(), x)

    assert_same(gradient(af), gradient(torch))


def test_a_changing_padding_value_builds_nothing():
    x = af.ones(2)
    F.pad(x, (1, 0), value=0.5)
    calls = set(dispatch._calls)
    assert [F.pad(x, (1, 0), value=value)[0].item() for value in (1.5, -2.0)] == [1.5, -2.0]
    assert set(dispatch._calls) <= calls
