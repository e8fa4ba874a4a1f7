"""What the records of the functional ops cannot show: randomness, limits, and inputs far from the usual."""

import math

import numpy as np
import pytest

import autoflow as af
import autoflow.nn.functional as F
from tests.nn.twins import normal
from tests.ops.harness import assert_same


@pytest.fixture(autouse=True)
def seeded():
    af.manual_seed(0)


def test_dropout_scales_what_it_keeps_and_draws_afresh(either_way):
    masks = []

    @either_way
    def check():
        x = af.ones(100, 100, requires_grad=True)
        y = af.nn.Dropout(0.2)(x)
        y.sum().backward()
        assert set(y.flatten().tolist()) == {0, 1.25} and abs(y.mean().item() - 1) < 0.02 and af.equal(x.grad, y)
        assert not any(af.equal(y, mask) for mask in masks)
        masks.append(y)


def test_dropout_does_nothing_in_evaluation():
    x = af.ones(2, 3, 4, 5)
    assert all(layer().eval()(x) is x for layer in (af.nn.Dropout, af.nn.Dropout2d, af.nn.AlphaDropout))


@pytest.mark.parametrize(
    ("function", "shape", "channels"),
    [
        (F.dropout1d, (9, 8, 3), 72),
        (F.dropout1d, (64, 3), 64),
        (F.dropout2d, (9, 8, 3, 2), 72),
        (F.dropout3d, (64, 2, 2, 2), 64),
    ],
)
def test_channels_are_dropped_whole(function, shape, channels):
    rows = function(af.ones(shape)).reshape(channels, -1)
    assert af.equal(rows.amin(1), rows.amax(1)) and 0.3 < (rows == 0).float().mean() < 0.7


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    y = F.alpha_dropout(af.randn(50_000), 0.3, training=True)
    assert abs(y.mean().item()) < 0.02 and abs(y.var().item() - 1) < 0.03


def test_gumbel_softmax_draws_from_the_softmax_and_passes_the_soft_gradient():
    logits = af.tensor([0.2, 0.5, 0.3]).log().requires_grad_()
    gradients = []
    for hard in (False, True):
        af.manual_seed(0)
        draws = F.gumbel_softmax(logits.expand(20_000, 3), hard=hard)
        gradients += af.autograd.grad(draws[:, 0].mean(), logits)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert_same(draws.mean(0), logits.exp(), 0.01)
    assert_same(*gradients)


@pytest.mark.parametrize("function", [F.gelu, F.silu, F.mish, F.hardswish, F.softplus])
def test_activations_have_their_limits_at_infinity(function):
    assert function(af.tensor([-math.inf, math.inf])).tolist() == [0, math.inf]


@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.kl_div, F.poisson_nll_loss])
def test_a_target_may_not_enlarge_the_prediction(loss):
    with pytest.raises(RuntimeError, match="would enlarge"):
        loss(af.ones(3, 1), af.ones(3))


def test_a_target_probability_of_zero_adds_no_divergence():
    assert F.kl_div(af.tensor([-math.inf, 0]), af.tensor([0.0, 1])).item() == 0


def test_layer_norm_survives_a_large_mean():
    x = normal(4, 64).round(1)
    assert_same(F.layer_norm(af.tensor(x + 1024), (64,)), F.layer_norm(af.tensor((x + 1024) - 1024), (64,)), 1e-3)


@pytest.mark.parametrize("dtype", [af.float16, af.bfloat16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.layer_norm(x, (8,)),
        lambda x: F.group_norm(x, 2),
        lambda x: F.avg_pool2d(x, 3, 1, 1),
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x: F.scaled_dot_product_attention(x, x, x),
    ],
)
def test_half_precision_keeps_its_dtype_and_is_computed_wide(function, dtype):
    x = af.tensor(normal(2, 4, 3, 8) * 300).to(dtype)
    result = function(x)
    assert result.dtype is dtype
    assert_same(result.float(), function(x.float()), 2**-8)


def test_one_hot_counts_the_classes_if_not_told():
    assert F.one_hot(af.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_an_embedding_may_change_before_its_backward_pass():
    table = af.nn.Embedding(3, 2, max_norm=0.1)
    (table(af.tensor([0, 0])).sum() + table(af.tensor([1])).sum()).backward()
    assert table.weight.grad.tolist() == [[2, 2], [1, 1], [0, 0]]


def test_pretrained_embeddings_are_frozen_by_default():
    table = af.nn.Embedding.from_pretrained(af.eye(3), padding_idx=0)
    assert table(af.tensor(0)).tolist() == [1, 0, 0] and not table.weight.requires_grad


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention_to_nothing_is_zero_and_padding_may_be_nan(need_weights):
    layer, query, keys = af.nn.MultiheadAttention(4, 2), af.tensor(normal(3, 2, 4)), af.tensor(normal(5, 2, 4))
    padding = af.tensor(np.arange(5) >= np.array([[0], [3]]))
    clean = layer(query, keys, keys, padding)[0]
    keys[padding.T] = math.nan
    result = layer(query, keys, keys, padding, need_weights)[0]
    assert not result[:, 0].any()
    assert_same(result, clean)


def test_the_causal_mask_hides_the_future():
    assert af.nn.Transformer.generate_square_subsequent_mask(2).tolist() == [[0, -math.inf], [0, 0]]


def test_a_transformer_runs_in_a_session_with_any_batch_size_and_length():
    layer, graph = af.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(), af.Graph()
    values = af.tensor(normal(2, 3, 4)), None, af.tensor([[False, False, True], [False] * 3])
    x, padding = graph.placeholder("x", af.float32, (None, None, 4)), graph.placeholder("pad", af.bool, (None, None))
    with af.Session(graph) as session:
        runner = session.runner().feed(x, values[0]).feed(padding, values[2])
        assert_same(runner.fetch(layer(x, None, padding)).run(), layer(*values))


def test_logits_may_change_before_the_loss_is_differentiated():
    x = af.tensor([[0.0, math.log(3)]], requires_grad=True)
    logits = x * 1
    loss = F.cross_entropy(logits, af.tensor([0]))
    logits.detach().div_(2)
    loss.backward()
    assert x.grad[0].tolist() == pytest.approx([-0.75, 0.75])
