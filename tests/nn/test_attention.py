"""Attention beyond its records: several blocks, masking, dropout and memory."""

import math

import numpy as np
import pytest
import torch

import autoflow as af
import autoflow.nn.functional as F
from autoflow.compiler import attention
from tests.nn.twins import normal
from tests.ops.harness import Record, assert_same, booleans, derivatives, expected, leaves
from tests.ops.harness import normal as drawn
from tests.programs.guards import guarded


@pytest.fixture(params=[5, 4], ids=["spelled out", "by heads"])
def heads(request, monkeypatch):
    """Calls are cached by their shapes, so each path has a number of heads of its own."""
    if request.param == 5:
        monkeypatch.setattr(attention, "suits", lambda *specs: False)
    return request.param


@pytest.mark.parametrize(
    ("queries", "keys", "mask", "causal"),
    [
        (260, 257, None, True),
        (130, 300, None, True),
        (5, 300, None, True),
        (129, 140, booleans(129, 140), False),
        (129, 140, drawn(129, 140), False),
        (129, 140, drawn(2, 1, 1), False),
    ],
)
def test_long_sequences_match_pytorch_to_second_order(queries, keys, mask, causal):
    inputs = [drawn(2, queries, 4), drawn(2, keys, 4), drawn(1, keys, 3), *([mask] if mask else [])]
    record = Record("long", lambda T, *x: T.nn.functional.scaled_dot_product_attention(*x, is_causal=causal), inputs)
    arrays = record.arrays("float64")
    assert_same(derivatives(af, record, leaves(af, record, arrays), 2), expected(record, arrays, 2))


def _attend(T, q, k, v, mask=None, **settings):
    inputs = [T.tensor(x, requires_grad=True) for x in (q, k, v)]
    result = T.nn.functional.scaled_dot_product_attention(*inputs, None if mask is None else T.tensor(mask), **settings)
    return [result, *T.autograd.grad(result.sin().sum(), inputs)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("queries", "keys", "features", "mask", "causal"),
    [
        (33, 33, 24, None, True),
        (300, 290, 17, None, True),
        (70, 530, 5, None, True),
        (9, 40, 270, None, False),
        (135, 261, 8, (3, 1, 1, 261), False),
        (37, 19, 8, (37, 19), False),
    ],
)
def test_heads_match_pytorch_across_blocks_and_write_only_their_results(queries, keys, features, mask, causal, dtype):
    shapes = (queries, features), (keys, features), (keys, features + 3)
    q, k, v = (normal(3, n, 2, size, seed=i).astype(dtype).swapaxes(1, 2) for i, (n, size) in enumerate(shapes))
    for masks in [normal(*mask) > -1, normal(*mask).astype(dtype)] if mask else [None]:
        with guarded():
            found = _attend(af, q, k, v, masks, is_causal=causal)
        assert_same(found, _attend(torch, q, k, v, masks, is_causal=causal))


def test_heads_give_the_same_bits_on_any_number_of_threads(set_threads):
    def attend(threads):
        set_threads(threads)
        return [x.tolist() for x in _attend(af, *(normal(7, 90, 20, seed=i) for i in range(3)), is_causal=True)]

    assert attend(1) == attend(3)


def test_what_a_boolean_mask_hides_may_be_nan(heads):
    q, k, v = (normal(heads, 4, 8, seed=seed) for seed in range(3))
    mask = np.array([[True, False, True, True]])
    wanted = _attend(torch, q, k, v, mask)
    k[:, 1] = v[:, 1] = math.nan
    assert_same(_attend(af, q, k, v, mask), wanted)


def test_a_nan_key_reaches_only_the_queries_that_see_it(heads):
    q, k, v = (normal(heads, 4, 8, seed=seed) for seed in range(3))
    k[:, 2] = math.nan
    result, query_gradient, *_ = _attend(af, q, k, v, is_causal=True)
    assert result[0].isnan().any(1).tolist() == query_gradient[0].isnan().any(1).tolist() == [False, False, True, True]


@pytest.mark.parametrize("mask", [np.array([False, True, True, True]), np.array([-math.inf, 0, 0, 0], "float32")])
def test_a_query_with_every_key_masked_gets_zeros(mask, heads):
    result, *gradients = _attend(af, normal(heads, 4, 8), normal(heads, 3, 8), normal(heads, 3, 4), mask[:, None])
    assert not result[:, 0].any() and not gradients[0][:, 0].any()
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_row_masked_by_a_huge_finite_number_has_the_gradient_of_uniform_weights(heads):
    mask = np.full((1, 3), np.finfo("float32").min)
    result, _, _, value_gradient = _attend(af, normal(heads, 4, 8), normal(heads, 3, 8), normal(heads, 3, 4), mask)
    assert_same(value_gradient, (result.cos().sum(1, True) / 3).expand(heads, 3, 4))


def test_dropout_drops_the_same_weights_forward_and_backward(heads):
    af.manual_seed(0)
    q, k = af.tensor(normal(2 * heads, 150, 4)), af.tensor(normal(2 * heads, 140, 4))
    v = af.eye(140).expand(2 * heads, 140, 140).clone().requires_grad_()
    weights, whole = (F.scaled_dot_product_attention(q, k, v, dropout_p=p) for p in (0.25, 0.0))
    kept = weights != 0
    assert abs(kept.float().mean().item() - 0.75) < 0.01 and not af.equal(kept[0], kept[1])
    assert_same(weights, whole * kept / 0.75)
    assert_same(af.autograd.grad(weights.sum(), v)[0][..., 0], weights.sum(1))


def test_dropout_has_the_gradients_of_the_mask_that_it_drew(heads):
    def two_orders(result):
        (slope,) = af.autograd.grad(result.sin().sum(), q, create_graph=True)
        return [slope, *af.autograd.grad(slope.square().sum(), q)]

    q = af.tensor(normal(heads, 5, 4), requires_grad=True)
    k, v = af.tensor(normal(6, 4)), af.eye(6)
    weights = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)
    plain = (q @ k.T / 2).softmax(2) * (weights != 0) * 2
    assert_same(two_orders(weights), two_orders(plain))


def test_dropout_treats_each_weight_independently():
    af.manual_seed(0)
    kept = F.scaled_dot_product_attention(af.zeros(4, 1024, 1), af.zeros(64, 1), af.eye(64), dropout_p=0.5) != 0
    signs = kept.numpy().reshape(-1, 64) * 2.0 - 1
    assert np.abs(signs.T @ signs / len(signs) - np.eye(64)).max() < 5 / math.sqrt(len(signs))
    assert abs((signs[1:] * signs[:-1]).mean()) < 5 / math.sqrt(signs.size)


def test_memory_is_linear_in_the_length(python):
    """The scores of 4096 queries would take 64 MB, and the gradient several such."""
    code = """
        import tracemalloc
        import autoflow as af

        def step(x):
            af.nn.functional.scaled_dot_product_attention(x, x * 2, x * 3).sum().backward()

        step(af.randn(300, 8, requires_grad=True))
        x = af.randn(4096, 8, requires_grad=True)
        tracemalloc.start()
        for run in (step, af.jit(step), af.jit(step)):
            run(x)
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(False, 0)])
        print(sum(trace.size for trace in arrays.traces) >> 20)
    """
    assert int(python(code)) < 32
