"""Unusual arguments of views, joins, sorts and constructors, and the cache of what they mean."""

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

VALUES = np.random.default_rng(0).standard_normal((3, 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda T, x: x[True, 1],
        lambda T, x: x[None, ..., None, -1],
        lambda T, x: x[np.int64(1) : T.tensor(3), np.int64(2)],
        lambda T, x: x.t()[1],
        lambda T, x: x.t().unbind(1)[1:],
        lambda T, x: x[:1].squeeze(()),
        lambda T, x: x[0, 0].gather(0, T.tensor([0, 0])),
        lambda T, x: x.t().gather(1, T.tensor([[1, 2, 2]])),
        lambda T, x: x.index_select(1, T.tensor([1], dtype=T.int32).expand(3)),
        lambda T, x: T.cat([x.new_zeros(0), x.float()], 1),
        lambda T, x: T.stack([x, x.float()], 2),
    ],
)
def test_values_and_gradients_match_pytorch(call):
    def results(T):
        x = T.tensor(VALUES, requires_grad=True)
        result = call(T, x)
        pieces = list(result) if isinstance(result, tuple) else [result]
        return [*pieces, *T.autograd.grad(sum(piece.square().sum() for piece in pieces), x)]

    assert_same(results(af), results(torch))


@pytest.mark.parametrize(
    "call",
    [
        lambda T: T.tensor([1, 300], dtype=T.uint8),
        lambda T: T.tensor(2**63),
        lambda T: T.full((2,), 128, dtype=T.int8),
        lambda T: T.linspace(0, 1, -1),
        lambda T: T.ones(3).expand(-1, 3),
        lambda T: T.ones(()).chunk(2),
        lambda T: T.ones(()).narrow(0, 0, 1),
        lambda T: T.ones(2).take(T.tensor([True, False])),
        lambda T: T.bincount(T.tensor([1]), minlength=-1),
    ],
)
def test_what_pytorch_refuses_is_refused(call):
    with pytest.raises((RuntimeError, ValueError)):
        call(torch)
    with pytest.raises(RuntimeError, match=r"^\w+: "):
        call(af)


def test_a_negative_number_wraps_to_uint8():
    assert af.tensor([-1], dtype=af.uint8).tolist() == af.full((1,), -1, dtype=af.uint8).tolist() == [255]


def test_the_second_flag_of_to_asks_for_a_copy():
    x = af.ones(2)
    assert x.to(af.float32, True) is x and x.to(af.float32, False, True) is not x


def test_a_covariance_has_no_fewer_than_zero_degrees_of_freedom():
    assert af.tensor([1.0, 2.0]).cov(correction=5).item() == np.inf


def test_a_tensor_or_a_list_that_gives_sizes_is_read_afresh():
    x, size, sizes = af.ones(6), af.tensor(2), [2, 4]
    assert (len(x.split(size)), len(x.split(sizes)[0])) == (3, 2)
    size += 1
    sizes.reverse()
    assert (len(x.split(size)), len(x.split(sizes)[0])) == (2, 4)


def test_a_float_is_not_taken_for_the_integer_that_was_seen_before():
    x = af.ones(2, 3)
    assert x.transpose(0, 1).shape == (3, 2)
    with pytest.raises(TypeError):
        x.transpose(0, 1.0)


@pytest.mark.parametrize(("size", "count"), [(1, 1), (7, 7), (96, 96), (96, 12), (96, 11), (97, 97), (200, 30)])
@pytest.mark.parametrize("spacing", [9, 2**61])
def test_rows_of_any_length_are_sorted_stably(size, count, spacing):
    coarse, fine = np.random.default_rng(size).integers(0, 8, (2, 5, size))
    keys = (coarse - 4) * spacing + fine
    indices = af.tensor(keys).topk(count, largest=False).indices
    np.testing.assert_array_equal(indices.numpy(), keys.argsort(kind="stable")[:, :count])
    assert af.tensor(keys[0]).topk(count, largest=False).indices.tolist() == indices[0].tolist()


def test_the_first_bad_index_of_many_is_reported():
    index = af.zeros(1000, dtype=af.int64)
    index[613], index[900] = 7, -3
    with pytest.raises(IndexError, match="index_select: the index 7 is out of range"):
        af.ones(2).index_select(0, index)


def test_a_tensor_that_requires_grad_crosses_to_numpy_only_under_no_grad():
    x = af.ones(2, requires_grad=True)
    with af.no_grad():
        assert x.numpy().tolist() == np.array(x).tolist() == [1, 1]
    for cross in (af.Tensor.numpy, np.array, np.asarray):
        with pytest.raises(RuntimeError, match="numpy: "):
            cross(x)


def test_an_unknown_size_can_be_negated():
    graph = af.Graph()
    x = graph.placeholder("x", af.float32, (None,))
    half = x[: -x.shape[0] // 2]
    with af.Session(graph) as session:
        assert session.runner().feed(x, np.arange(5, dtype="f4")).fetch(half).run()[0].tolist() == [0, 1]


def test_a_view_at_a_new_position_is_checked_and_has_its_own_gradient():
    x = af.tensor(np.arange(26.0).reshape(13, 2), requires_grad=True)
    for row in (3, -1, 7):
        (gradient,) = af.autograd.grad(x[row].sum() + x[row % 11 : row % 11 + 2].sum(), x)
        assert x[row].tolist() == [row % 13 * 2, row % 13 * 2 + 1]
        assert gradient[:, 0].tolist() == np.bincount([row % 13, row % 11, row % 11 + 1], minlength=13).tolist()
    for row in (13, -14):
        with pytest.raises(IndexError, match=f"index: index {row} is out of range"):
            x[row]
