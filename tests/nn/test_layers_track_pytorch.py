"""Every layer, from PyTorch's weights, gives its results, gradients and state through training and evaluation."""

import copy
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch

import autoflow as af
from tests.nn.twins import normal, tensors_in, training_step, twins
from tests.ops.harness import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # PyTorch's advice


class Case(NamedTuple):
    """`source` builds the layer, given `nn` and `T`. `keywords` are passed to each call, arrays as tensors."""

    source: str
    inputs: list
    keywords: dict

    def build(self, T):
        return eval(self.source, {**vars(T.nn), "T": T})

    def call(self, T, layer, *inputs):
        return layer(*inputs, **{k: T.tensor(v) if isinstance(v, np.ndarray) else v for k, v in self.keywords.items()})


def cases(sources, *inputs, **keywords):
    return [Case(source.strip(), list(inputs), keywords) for source in sources.split(";")]


ROWS, OTHER, THIRD = (normal(3, 4, seed=seed) for seed in range(3))
LINE, PLANE, VOLUME = normal(3, 4, 6), normal(3, 4, 5, 6), normal(2, 4, 3, 4, 5)
LABELS, SIGNS, CHANCES = np.array([0, 3, 1]), np.array([1, -1, 1]), 1 / (1 + np.exp(ROWS))
QUERIES, KEYS = normal(3, 2, 4), normal(5, 2, 4)
PADDING, CAUSAL = np.arange(5) >= np.array([[5], [3]]), np.triu(np.ones((3, 3), bool), 1)

CASES = [
    *cases(
        """ReLU(); ReLU6(); LeakyReLU(0.2); PReLU(4); ELU(0.5); CELU(2); SELU(); GELU('tanh'); SiLU(); Mish(); GLU();
        Hardtanh(-2, 1); Hardswish(); Hardsigmoid(); Softplus(2); Softsign(); Sigmoid(); LogSigmoid(); Tanh();
        Softmax(1); LogSoftmax(dim=0); Softmin(1); Tanhshrink(); Hardshrink(); Softshrink(); Threshold(0.1, 2);
        Dropout(0); AlphaDropout(0); Identity(7); Linear(4, 5); Linear(4, 5, False); Unflatten(1, (2, 2));
        BatchNorm1d(4, momentum=None); LayerNorm(4); LayerNorm(4, bias=False); RMSNorm(4); DataParallel(Linear(4, 2));
        RNNCell(4, 5, False, 'relu'); LSTMCell(4, 5); GRUCell(4, 5); GRU(4, 2);
        Sequential(Linear(4, 5), ReLU(True), Linear(5, 5), SELU(True), Linear(5, 5), Mish(True), Dropout(0, True));
        utils.weight_norm(Linear(4, 5), dim=None); utils.parametrizations.spectral_norm(Linear(4, 5))""",
        ROWS,
    ),
    *cases(
        """Conv1d(4, 6, 3, 2, 1, groups=2); Conv1d(4, 2, 4, padding='same', padding_mode='circular');
        ConvTranspose1d(4, 6, 3, 2, 1, 1); MaxPool1d(2); AvgPool1d(3, 2, 1); AdaptiveAvgPool1d(4); AdaptiveMaxPool1d(4);
        BatchNorm1d(4, affine=False); InstanceNorm1d(4, affine=True, track_running_stats=True); Dropout1d(0);
        ZeroPad1d(2); ConstantPad1d((1, 2), 3.5); ReflectionPad1d(2); ReplicationPad1d(2); CircularPad1d(2);
        Fold((3, 4), 2); RNN(6, 3, 2, 'relu'); RNN(6, 3, bidirectional=True); GRU(6, 3, 2, False, True);
        LSTM(6, 3, 2, batch_first=True, bidirectional=True); LSTM(6, 3, 2, proj_size=2);
        utils.weight_norm(Conv1d(4, 2, 3)); utils.parametrizations.weight_norm(Conv1d(4, 2, 3), dim=2);
        utils.spectral_norm(ConvTranspose1d(4, 2, 3), n_power_iterations=2)""",
        LINE,
    ),
    *cases(
        """Conv2d(4, 6, (2, 3), 2, 1, bias=False); Conv2d(4, 4, 3, padding=(1, 2), groups=4, padding_mode='reflect');
        ConvTranspose2d(4, 6, 4, 2, 1); MaxPool2d(3, 2, 1, return_indices=True); AvgPool2d(2, ceil_mode=True);
        Sequential(MaxPool2d(2), ReLU(True)); AdaptiveAvgPool2d(1); AdaptiveMaxPool2d((2, None)); Flatten();
        BatchNorm2d(4); BatchNorm2d(4, track_running_stats=False); InstanceNorm2d(4); GroupNorm(2, 4); Dropout2d(0);
        LocalResponseNorm(3, 0.5); ZeroPad2d((1, 0, 2, 1)); ConstantPad2d(1, -1); ReflectionPad2d(2);
        ReplicationPad2d(1); CircularPad2d(1); Upsample(scale_factor=2); Upsample((7, 4), mode='bilinear');
        UpsamplingNearest2d(7); UpsamplingBilinear2d(scale_factor=2); Unfold(2, padding=1);
        Sequential(PixelShuffle(2), PixelUnshuffle(2)); utils.spectral_norm(Conv2d(4, 2, 3))""",
        PLANE,
    ),
    *cases(
        """Conv3d(4, 2, 2, padding=1, padding_mode='replicate'); ConvTranspose3d(4, 2, 2, 2); MaxPool3d(2);
        AvgPool3d(2); AdaptiveAvgPool3d(2); AdaptiveMaxPool3d(2); BatchNorm3d(4); InstanceNorm3d(4); Dropout3d(0);
        ZeroPad3d(1); ConstantPad3d(1, 2); ReflectionPad3d(1); ReplicationPad3d(1); CircularPad3d(1)""",
        VOLUME,
    ),
    *cases("ConvTranspose2d(4, 2, 3, 2, 1)", PLANE, output_size=(10, 11)),
    *cases("Embedding(4, 5, padding_idx=1); Embedding(4, 5, max_norm=1.0)", LABELS),
    *cases("EmbeddingBag(4, 5, include_last_offset=True)", LABELS, np.array([0, 2, 3])),
    *cases("MaxUnpool2d(2)", normal(1, 1, 2), np.array([[[5, 2]]])),
    *cases(
        """MSELoss(); MSELoss(size_average=False); L1Loss(reduce=False); HuberLoss('sum', 0.5); SmoothL1Loss();
        PoissonNLLLoss(); CosineSimilarity(); PairwiseDistance(); Bilinear(4, 4, 2)""",
        ROWS, OTHER,
    ),
    *cases("BCELoss(T.arange(4.0))", CHANCES, CHANCES[::-1].copy()),
    *cases("BCEWithLogitsLoss(pos_weight=T.arange(4.0)); KLDivLoss(reduction='batchmean')", ROWS, CHANCES),
    *cases("CrossEntropyLoss(T.arange(4.0), label_smoothing=0.1); NLLLoss(ignore_index=3)", ROWS, LABELS),
    *cases("GaussianNLLLoss()", ROWS, OTHER, CHANCES),
    *cases("TripletMarginLoss()", ROWS, OTHER, THIRD),
    *cases("CosineEmbeddingLoss(-0.9)", ROWS, OTHER, SIGNS),
    *cases("MarginRankingLoss(0.5)", ROWS[:, 0], OTHER[:, 0], SIGNS),
    *cases("HingeEmbeddingLoss(); SoftMarginLoss()", ROWS[:, 0], SIGNS),
    *cases(
        "MultiheadAttention(4, 2); MultiheadAttention(4, 2, bias=False, add_bias_kv=True, add_zero_attn=True)",
        QUERIES, KEYS, -KEYS, key_padding_mask=PADDING, attn_mask=normal(4, 3, 5),
    ),
    *cases("MultiheadAttention(4, 2, kdim=3, vdim=2)", ROWS, normal(5, 3), normal(5, 2), average_attn_weights=False),
    *cases(
        "MultiheadAttention(4, 1, batch_first=True, add_zero_attn=True)", normal(2, 3, 4), *[normal(2, 5, 4)] * 2,
        key_padding_mask=PADDING, attn_mask=np.eye(3, 5, dtype=bool), need_weights=False,
    ),
    *cases("TransformerEncoderLayer(4, 2, 8, 0, 'gelu', norm_first=True)", QUERIES, src_mask=CAUSAL, is_causal=True),
    *cases("TransformerEncoder(TransformerEncoderLayer(4, 2, 8, 0), 2)", KEYS, src_key_padding_mask=PADDING),
    *cases(
        """TransformerDecoderLayer(4, 2, 8, 0, bias=False, norm_first=True);
        TransformerDecoder(TransformerDecoderLayer(4, 2, 8, 0), 2, LayerNorm(4))""",
        QUERIES, KEYS, tgt_mask=CAUSAL, memory_key_padding_mask=PADDING,
    ),
    *cases("Transformer(4, 2, 1, 1, 8, 0)", KEYS, QUERIES, tgt_mask=CAUSAL, src_key_padding_mask=PADDING),
]  # fmt: skip

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.source)


@each_case
def test_training_and_evaluation_track_pytorch(case):
    ours, theirs = twins(case.build)
    compiled = af.jit(training_step)
    for step, training in ((training_step, True), (compiled, True), (compiled, True), (training_step, False)):
        got = step(af, ours.train(training), case.call, case.inputs)
        assert_same(got, training_step(torch, theirs.train(training), case.call, case.inputs), 1e-4)


@each_case
def test_a_copied_or_pickled_layer_is_equal_and_independent(case):
    layer = case.build(af).eval()
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    wanted = tensors_in(case.call(af, layer, *map(af.tensor, case.inputs)))
    for tensor in layer.state_dict().values():
        tensor.zero_()
    for twin in copies:
        assert repr(twin).startswith(type(layer).__name__) and repr(twin) == repr(layer)
        assert_same(tensors_in(case.call(af, twin, *map(af.tensor, case.inputs))), wanted)


def test_every_layer_has_a_case():
    layers = {name for name, kind in vars(af.nn).items() if isinstance(kind, type) and issubclass(kind, af.nn.Module)}
    covered = {word for case in CASES for word in case.source.replace("(", " ").split()}
    elsewhere = ("Lazy", "Module", "Parameter", "RNNBase", "RNNCellBase")
    assert not {name for name in layers - covered if not name.startswith(elsewhere)}


@pytest.mark.parametrize(
    "source",
    [
        "Linear(300, 400)", "Bilinear(9, 5, 400)", "Conv2d(8, 400, 3, groups=2)", "ConvTranspose2d(8, 400, 3)",
        "Embedding(300, 9, padding_idx=3)", "LSTM(9, 100)", "GRUCell(9, 200)", "BatchNorm2d(4)", "PReLU()",
        "MultiheadAttention(400, 2, add_bias_kv=True)", "Transformer(400, 2, 1, 1, 400)",
    ],
)  # fmt: skip
def test_starting_values_are_distributed_as_in_pytorch(source):
    af.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (Case(source, [], {}).build(T).state_dict() for T in (af, torch))
    for name, wanted in theirs.items():
        levels = [np.quantile(x.double().numpy(), [0.05, 0.25, 0.5, 0.75, 0.95]) for x in (ours[name], wanted)]
        np.testing.assert_allclose(*levels, 0, 0.12 * np.ptp(levels[1]), err_msg=name)
