"""A gradient is that of the values that forward saw, or else an error."""

import numpy as np
import pytest

import autoflow as af


def weights():
    return af.tensor([1.0, 2.0, 3.0], requires_grad=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_wrapped_array_edited_before_backward(either_way, create_graph):
    @either_way
    def _():
        array, w = np.array([9, 4, 5, 6], "f4"), weights()
        y = (af.from_numpy(array)[1:] * w).sum()
        array[:] = 0
        y.backward(create_graph=create_graph)
        assert (y.item(), w.grad.tolist()) == (32, [4, 5, 6])


@pytest.mark.parametrize("exported_first", [False, True])
def test_an_exported_array_edited_before_backward(either_way, exported_first):
    @either_way
    def _():
        x, w = af.tensor([9.0, 4.0, 5.0, 6.0]), weights()
        early = x.numpy() if exported_first else None
        y = (x[1:] * w).sum()
        (early if exported_first else x.numpy())[:] = 0
        y.backward()
        assert (x.tolist(), w.grad.tolist()) == ([0] * 4, [4, 5, 6])


def test_each_use_keeps_the_values_of_its_own_time(either_way):
    @either_way
    def _():
        x, w, total = af.ones(3), weights(), 0
        for _ in range(3):
            total = total + (x * w).sum()
            x.numpy()[:] *= 10
        total.backward()
        assert w.grad.tolist() == [111] * 3


def test_a_saved_result_edited_through_numpy(either_way):
    @either_way
    def _():
        x = af.zeros(3, requires_grad=True)
        y = x.exp()
        y.detach().numpy()[:] = 7
        y.sum().backward()
        assert x.grad.tolist() == [1] * 3


@pytest.mark.parametrize("wrap", [np.asarray, af.from_numpy])
def test_an_index_array_edited_before_backward(either_way, wrap):
    @either_way
    def _():
        index, w = np.array([0, 0, 2]), weights()
        y = w[wrap(index)].sum()
        index[:] = 1_000_000
        y.backward()
        assert w.grad.tolist() == [2, 0, 1]


def test_a_seed_edited_after_backward(either_way):
    @either_way
    def _():
        seed, w = np.ones(3, "f4"), weights()
        (w * 2).backward(af.from_numpy(seed))
        seed[:] = 0
        assert w.grad.tolist() == [2] * 3


def test_a_write_through_data_is_caught(either_way):
    @either_way
    def _():
        w = weights()
        y = (w * w).sum()
        w.data.mul_(2)
        with pytest.raises(RuntimeError, match="overwritten"):
            y.backward()


def test_assigning_data_leaves_the_saved_values(either_way):
    @either_way
    def _():
        w = weights()
        y = (w * w).sum()
        w.data = af.zeros(3)
        y.backward()
        assert w.grad.tolist() == [2, 4, 6]


@pytest.mark.parametrize("kind", [af.optim.SGD, af.optim.Adam, af.optim.AdamW])
def test_an_optimizer_step_before_a_pending_backward_is_caught(either_way, kind):
    w = weights()
    optimizer = kind([w], lr=0.1)

    @either_way
    def _():
        pending = (w * w).sum()
        w.sum().backward()
        optimizer.step()
        with pytest.raises(RuntimeError, match="overwritten"):
            pending.backward()


def test_every_replay_of_a_write_raises_the_version():
    w = weights()
    shrink = af.jit(lambda: w.data.mul_(0.5))
    for _ in range(4):
        pending = (w * w).sum()
        shrink()
        with pytest.raises(RuntimeError, match="overwritten"):
            pending.backward()


def test_the_last_write_to_a_repeated_index_wins(either_way):
    @either_way
    def _():
        x, v = weights(), af.tensor([10.0, 20.0], requires_grad=True)
        y = x.clone()
        y[[0, 0]] = v
        y.sum().backward()
        assert (y.tolist(), v.grad.tolist(), x.grad.tolist()) == ([20, 2, 3], [0, 1], [0, 1, 1])


def test_gradients_share_no_memory(either_way):
    @either_way
    def _():
        a, b, seed = weights(), weights(), af.ones(3)
        (a + b).backward(seed)
        a.grad.zero_()
        assert b.grad.tolist() == seed.tolist() == [1] * 3
