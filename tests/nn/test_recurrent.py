"""Recurrent layers beyond tracking PyTorch: higher orders, packed sequences and bad input."""

import pytest
import torch

import autoflow as af
from autoflow.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from tests.nn.twins import normal, tensors_in, training_step, twins
from tests.ops.harness import assert_same

KINDS = pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])


def _packed(T, layer, x, *state):
    rnn = T.nn.utils.rnn
    packed = rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
    output, final = layer(packed, (state if len(state) > 1 else state[0]) if state else None)
    return rnn.pad_packed_sequence(output, True, -1.0, total_length=5), final


@KINDS
@pytest.mark.parametrize("call", [lambda T, layer, x: layer(x), _packed], ids=["padded", "packed"])
def test_second_derivatives_match_pytorch(kind, call):
    def penalty_gradient(T, layer):
        x = T.tensor(normal(3, 4, 2)).double().requires_grad_()
        results = [result for result in tensors_in(call(T, layer.double(), x)) if result.requires_grad]
        slopes = T.autograd.grad(sum(r.sin().sum() for r in results), [x, *layer.parameters()], create_graph=True)
        return T.autograd.grad(sum(slope.square().sum() for slope in slopes), [x, *layer.parameters()])

    ours, theirs = twins(lambda T: getattr(T.nn, kind)(2, 3, bidirectional=True))
    assert_same(penalty_gradient(af, ours), penalty_gradient(torch, theirs))


@KINDS
def test_packed_sequences_with_a_given_state_match_pytorch(kind):
    ours, theirs = twins(lambda T: getattr(T.nn, kind)(2, 3, 2, bidirectional=True))
    arrays = [normal(3, 4, 2), *(normal(4, 3, 3, seed=seed) for seed in range(1 + (kind == "LSTM")))]
    assert_same(training_step(af, ours, _packed, arrays), training_step(torch, theirs, _packed, arrays))


@pytest.mark.parametrize(
    "call",
    [
        lambda rnn, parts: rnn.pad_sequence(parts),
        lambda rnn, parts: rnn.pad_sequence(parts, True, 7.0, "left"),
        lambda rnn, parts: rnn.pack_sequence(parts, enforce_sorted=False),
        lambda rnn, parts: rnn.unpack_sequence(rnn.pack_sequence(parts, enforce_sorted=False)),
    ],
)
def test_padding_and_packing_match_pytorch(call):
    assert_same(*(tensors_in(call(T.nn.utils.rnn, [T.tensor(normal(n, 2)) for n in (2, 4, 1)])) for T in (af, torch)))


def test_dropout_acts_between_layers_in_training_only():
    layer, x = af.nn.GRU(2, 3, 2, dropout=1.0), af.tensor(normal(4, 2, 2))
    assert af.equal(layer(x)[0], layer(-x)[0]) and layer(x)[0].all()
    assert not af.equal(layer.eval()(x)[0], layer(-x)[0])


def test_a_layer_runs_in_a_session_with_any_batch_size():
    layer, x, graph = af.nn.LSTM(2, 3, batch_first=True), af.tensor(normal(5, 4, 2)), af.Graph()
    placeholder = graph.placeholder("x", af.float32, (None, 4, 2))
    with af.Session(graph) as session:
        assert_same(session.runner().feed(placeholder, x).fetch(layer(placeholder)[0]).run(), layer(x)[0])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (RuntimeError, "LSTM: got .4, 1, 5.", lambda: af.nn.LSTM(2, 3)(af.ones(4, 1, 5))),
        (RuntimeError, "LSTM: got a hidden state", lambda: af.nn.LSTM(2, 3)(af.ones(4, 1, 2), af.ones(1, 1, 3))),
        (RuntimeError, "GRU: got a hidden state", lambda: af.nn.GRU(2, 3)(af.ones(4, 2, 2), af.ones(1, 1, 3))),
        (RuntimeError, "RNN: the sequences are empty", lambda: af.nn.RNN(2, 3)(af.ones(0, 1, 2))),
        (ValueError, "GRU: .* only an LSTM", lambda: af.nn.GRU(2, 3, proj_size=1)),
        (RuntimeError, "enforce_sorted=False", lambda: pack_padded_sequence(af.ones(3, 2), [1, 3])),
        (RuntimeError, "1 to 3", lambda: pack_padded_sequence(af.ones(3, 2), [4, 3])),
        (ValueError, "never rise", lambda: pad_packed_sequence(PackedSequence(af.ones(3), af.tensor([1, 2])))),
    ],
)
def test_bad_input_is_refused(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_packed_sequence_works_out_the_inverse_of_its_order():
    x = af.tensor(normal(4, 3, 1))
    packed = pack_padded_sequence(x, [2, 4, 3], enforce_sorted=False)
    rebuilt = PackedSequence(packed.data, packed.batch_sizes, packed.sorted_indices)
    assert_same(list(pad_packed_sequence(rebuilt)), list(pad_packed_sequence(packed)))
