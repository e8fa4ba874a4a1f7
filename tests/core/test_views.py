"""Views, and writes through them."""

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

VIEWS = {
    "row": lambda x: x[1],
    "column": lambda x: x[:, 2],
    "element": lambda x: x[2, 3],
    "stepped": lambda x: x[::2, 1::3],
    "transposed": lambda x: x.T[1:4],
    "reshaped": lambda x: x.view(2, 2, 6)[:, 1].unsqueeze(0),
    "expanded then cut": lambda x: x.expand(3, 4, 6)[1],
    "empty": lambda x: x[2:2],
    "whole": lambda x: x,
}
WRITES = {
    "fill": lambda view, w: view.fill_(2.5),
    "copy": lambda view, w: view.copy_(w),
    "multiply": lambda view, w: view.mul_(w),
    "exp": lambda view, w: view.exp_(),
}


def table(T, **options):
    return T.tensor(np.arange(24, dtype="f4").reshape(4, 6) / 10, **options)


def convolved(T, x):
    return T.nn.functional.conv2d(x, T.tensor(np.linspace(-1, 1, 24, dtype="f4").reshape(3, 2, 2, 2)))


def images(T):
    return T.tensor(np.linspace(0, 2, 64, dtype="f4").reshape(2, 2, 4, 4), requires_grad=True)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_a_write_reaches_the_base_older_views_and_their_gradients(either_way, view, write):
    def program(T):
        x, w = table(T, requires_grad=True), T.tensor(1.5, requires_grad=True)
        base = x * 2
        older = base[1:, 2:]
        WRITES[write](VIEWS[view](base), w)
        total = (base * table(T)).sum() + older.square().sum() + w
        return [base, older, *T.autograd.grad(total, [x, w])]

    either_way(lambda: assert_same(program(af), program(torch)))


@pytest.mark.parametrize("wrap", [af.tensor, af.from_numpy])
@pytest.mark.parametrize(
    ("target", "source"),
    [(np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[0]), (np.s_[::2], np.s_[:20])],
)
def test_an_overlapping_source_is_read_before_the_write(either_way, wrap, target, source):
    @either_way
    def _():
        wanted = np.arange(1600, dtype="f4").reshape(40, 40)
        x = wrap(wanted.copy())
        for array in (x, wanted):
            array[target] = array[source]
            array[target] += array[source]
            array += array.T
        assert_same(x, wanted, 0)


def test_an_overlapping_write_has_the_gradient_of_a_copy(either_way):
    @either_way
    def _():
        x = af.ones(4, requires_grad=True)
        y = x.clone()
        y[1:] = y[:-1]
        y.backward(af.tensor([1.0, 10.0, 100.0, 1000.0]))
        assert x.grad.tolist() == [11, 100, 1000, 0]


@pytest.mark.parametrize("write", WRITES)
def test_writes_that_cannot_be_right_are_refused(either_way, write):
    @either_way
    def _():
        leaf, row = af.ones(3, requires_grad=True), af.ones(3)
        for target, reason in [(leaf, "leaf"), (leaf[1:], "leaf"), (row.expand(2, 3), "expanded")]:
            with pytest.raises(RuntimeError, match=reason):
                WRITES[write](target, af.tensor(5.0))
        assert leaf.tolist() == row.tolist() == [1] * 3
        assert leaf.version == row.version == 0


def test_view_refuses_where_reshape_copies():
    x = table(af).T
    with pytest.raises(RuntimeError, match="reshape"):
        x.view(-1)
    x.reshape(-1).zero_()
    assert_same(x, table(torch).T)


def test_view_of_a_convolution_shares_its_memory(either_way):
    def program(T):
        x = images(T)
        y = convolved(T, x)
        flat = y.view(2, -1)
        flat[:, ::2] *= 3
        y.add_(1)
        return [y, flat, *T.autograd.grad((flat * flat).sum() + y.sum(), x)]

    either_way(lambda: assert_same(program(af), program(torch)))


def test_view_of_an_aliased_convolution_reads_right(either_way):
    def program(T):
        x = images(T)
        y = convolved(T, x)
        first, flat = y[0], y.view(2, -1)
        return [first + 1, flat + 1, *T.autograd.grad(flat.square().sum() + first.square().sum(), x)]

    either_way(lambda: assert_same(program(af), program(torch)))


def test_view_of_an_aliased_convolution_refuses_writes_while_it_lives(either_way):
    @either_way
    def _():
        y = convolved(af, images(af).detach())
        first, flat = y[0], y.view(2, -1)
        for alias in (y, first, flat):
            with pytest.raises(RuntimeError, match="contiguous"):
                alias.zero_()
        del alias, flat
        y.zero_()
        assert not first.any()
