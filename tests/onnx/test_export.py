"""Exported models pass ONNX's checker, and onnxruntime computes what autoflow does."""

import io
import runpy
from pathlib import Path

import onnx
import onnxruntime
import pytest

import autoflow as af
from autoflow import nn
from tests.ops.harness import assert_same
from tests.ops.test_records import RECORDS

EXAMPLES = Path(__file__).parents[2] / "examples"


def flattened(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in flattened(part)]
    return [] if result is None else [result]


def exported(model, args, **options):
    stream = io.BytesIO()
    af.onnx.export(model, args, stream, **options)
    onnx.checker.check_model(stream.getvalue(), full_check=True)
    return stream.getvalue()


def assert_matches(data, model, *cases):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(data, options)
    for args in cases:
        feeds = {port.name: x.numpy() for port, x in zip(session.get_inputs(), flattened(args), strict=True)}
        with af.no_grad():
            wanted = flattened(model(*args))
        assert_same(list(map(af.tensor, session.run(None, feeds))), wanted)


def assert_exports(model, *makers):
    """Export at one batch size, and compare at two others. A maker is a shape without the batch, or a function."""
    example, *cases = (
        tuple(make(batch) if callable(make) else af.randn(batch, *make) for make in makers) for batch in (2, 1, 5)
    )
    data = exported(model, example)
    assert_matches(data, model.eval(), *cases)
    return onnx.load_from_string(data)


@pytest.fixture(autouse=True)
def seeded():
    af.manual_seed(0)


def tokens(batch, length=7):
    return af.randint(0, 11, (batch, length))


def probabilities(batch):
    return af.rand(batch, 6)


def signs(batch):
    return af.randn(batch).sign()


def labels(batch):
    return af.randint(0, 6, (batch,))


def padding(batch):
    return af.rand(batch, 3) < 0.4


def stirred(model):
    """Weights and statistics that differ from the ones and zeros that would hide a mix-up."""
    with af.no_grad():
        for tensor in (*model.parameters(), *model.buffers()):
            if tensor.is_floating_point():
                tensor.add_(af.rand_like(tensor) * 0.1)
    return model


def test_an_mlp_is_two_products_with_its_own_names_for_the_weights():
    model = assert_exports(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)), (6,))
    assert [node.op_type for node in model.graph.node] == ["Gemm", "Relu", "Gemm", "Identity"]
    assert {weight.name for weight in model.graph.initializer} == {"0.weight", "0.bias", "3.weight", "3.bias"}
    described = [onnx.helper.printable_value_info(port) for port in (*model.graph.input, *model.graph.output)]
    assert described == ["%input[FLOAT, batchx6]", "%output[FLOAT, batchx3]"]


def test_a_cnn():
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()
    assert_exports(stirred(nn.Sequential(*layers, nn.Linear(64, 3), nn.LogSoftmax(1))), (1, 8, 8))


def test_a_resnet():
    assert_exports(runpy.run_path(EXAMPLES / "resnet.py")["ResNet18"](10, width=4), (3, 40, 40))


def test_an_lstm_classifier():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(11, 4, padding_idx=0), nn.Linear(10, 2)
            self.lstm = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True)

        def forward(self, tokens):
            start = af.zeros(4, tokens.size(0), 5)
            return self.head(self.lstm(self.words(tokens), (start, start))[0][:, -1])

    assert_exports(Classifier(), tokens)


def test_a_gpt_with_a_free_batch_and_a_free_length(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    sizes = {"vocab_size": 11, "n_positions": 16, "n_embd": 8, "n_head": 2, "n_layer": 2, "layer_norm_epsilon": 1e-5}
    model = stirred(runpy.run_path(EXAMPLES / "gpt2.py")["GPT2"](sizes))
    assert_exports(model, tokens)
    data = exported(model, tokens(2), dynamic_axes={"input": {0: "batch", 1: "length"}})
    assert_matches(data, model, (tokens(1, 3),), (tokens(3, 16),))


LINE, IMAGE, VOLUME, SEQUENCE = (4, 9), (4, 7, 8), (4, 5, 6, 5), (5, 8)
_ELEMENTWISE = (
    "AlphaDropout CELU Dropout Dropout2d ELU Flatten GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity "
    "LeakyReLU LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink"
)
_BY_RANK = [
    ("AdaptiveAvgPool", 1), ("AdaptiveAvgPool", 3), ("AdaptiveMaxPool", 3, True), ("AvgPool", 3, 2, 1, False, False),
    ("AvgPool", 2, 2, 1, True), ("BatchNorm", 4), ("BatchNorm", 4, 1e-3, 0.1, False), ("CircularPad", 2),
    ("ConstantPad", 1, 0.5), ("Conv", 4, 6, 3, 2, 1, 2, 2), ("Conv", 4, 2, 2, 1, "same"),
    ("ConvTranspose", 4, 6, 3, 2, 1, 1, 2), ("InstanceNorm", 4, 1e-5, 0.1, True), ("MaxPool", 3, 2, 1),
    ("MaxPool", 2, 3, 1, 3, True, True), ("MaxPool", 3, 2, 1, 1, True, True), ("ReflectionPad", 2),
    ("ReplicationPad", 2), ("ZeroPad", 1),
]  # fmt: skip
_LOSSES = "BCEWithLogitsLoss HuberLoss L1Loss MSELoss PoissonNLLLoss SmoothL1Loss SoftMarginLoss CosineSimilarity"
FIRST = {"batch_first": True}
LAYERS = [
    *((name, (), {}, IMAGE) for name in _ELEMENTWISE.split()),
    *((f"{name}{len(x) - 1}d", args, {}, x) for name, *args in _BY_RANK for x in (LINE, IMAGE, VOLUME)),
    *((name, (1,), {}, IMAGE) for name in ("LogSoftmax", "Softmax", "Softmin")),
    *((name, (), {}, (6,), probabilities) for name in [*_LOSSES.split(), "PairwiseDistance"]),
    *((name, (8, 3), {}, (8,)) for name in ("Linear", "GRUCell", "LSTMCell", "RNNCell")),
    *((name, (8, 3, 2), FIRST | {"bidirectional": True}, SEQUENCE) for name in ("GRU", "LSTM", "RNN")),
    *(("Upsample", (None, 1.5, mode), {}, IMAGE) for mode in ("nearest", "bilinear", "bicubic")),
    ("BCELoss", (), {}, probabilities, probabilities),
    ("KLDivLoss", (), {"reduction": "batchmean"}, (6,), probabilities),
    ("CrossEntropyLoss", (), {"label_smoothing": 0.1}, (6,), labels),
    ("NLLLoss", (), {}, (6,), labels),
    ("CosineEmbeddingLoss", (), {}, (6,), (6,), signs),
    ("MarginRankingLoss", (), {}, (), (), signs),
    ("HingeEmbeddingLoss", (), {}, (), signs),
    ("GaussianNLLLoss", (), {}, (6,), (6,), probabilities),
    ("TripletMarginLoss", (), {}, (6,), (6,), (6,)),
    ("Dropout1d", (), {}, LINE),
    ("Dropout3d", (), {}, VOLUME),
    ("EmbeddingBag", (11, 3), {}, tokens),
    ("Unflatten", (1, (2, 2)), {}, IMAGE),
    ("MultiheadAttention", (8, 2), FIRST, SEQUENCE, (3, 8), (3, 8), padding),
    ("TransformerEncoderLayer", (8, 2, 16), FIRST | {"activation": "gelu", "norm_first": True}, SEQUENCE),
    ("TransformerDecoderLayer", (8, 2, 16), FIRST, SEQUENCE, (3, 8)),
    ("Transformer", (8, 2, 1, 1, 16), FIRST, SEQUENCE, (3, 8)),
    ("Embedding", (11, 3), {}, tokens),
    ("Fold", ((4, 4), 2), {}, LINE),
    ("Unfold", (3, 2, 1, 2), {}, IMAGE),
    ("GroupNorm", (2, 4), {}, IMAGE),
    ("LayerNorm", ((7, 8),), {}, IMAGE),
    ("LayerNorm", (8,), {"elementwise_affine": False}, IMAGE),
    ("RMSNorm", (8,), {}, IMAGE),
    ("LocalResponseNorm", (3,), {}, IMAGE),
    ("LSTM", (8, 4), FIRST | {"proj_size": 2}, SEQUENCE),
    ("PixelShuffle", (2,), {}, IMAGE),
    ("PixelUnshuffle", (2,), {}, (1, 4, 6)),
    ("Threshold", (0.1, 2.0), {}, IMAGE),
    ("UpsamplingBilinear2d", ((9, 5),), {}, IMAGE),
    ("UpsamplingNearest2d", ((9, 5),), {}, IMAGE),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_every_layer(layer):
    name, args, keywords, *makers = layer
    assert_exports(stirred(getattr(nn, name)(*args, **keywords)), *makers)


def test_unpooling():
    pool, unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def function(x):
        return unpool(*pool(x))

    assert_matches(exported(function, af.randn(2, *IMAGE)), function, (af.randn(3, *IMAGE),))


def test_a_lazy_layer_is_exported_once_it_has_run():
    model = nn.Sequential(nn.LazyConv2d(2, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(3))
    model(af.randn(2, *IMAGE))
    assert_exports(model, IMAGE)


@pytest.mark.parametrize("record", [r for r in RECORDS if r.symbolic and r.inputs], ids=lambda record: record.name)
def test_every_op_matches_or_is_refused_by_name(record):
    def function(*tensors):
        return record.call(af, *tensors)

    arrays = record.arrays()
    names, args = [f"x{number}" for number in range(len(arrays))], tuple(map(af.tensor, arrays))
    free = {name: {0: "batch"} for name, array in zip(names, arrays, strict=True) if record.is_batch(array)}
    try:
        data = exported(function, args, input_names=names, dynamic_axes=free)
    except NotImplementedError as error:
        assert "no mapping to ONNX" in str(error) or "changes state" in str(error)
    else:
        assert_matches(data, function, args)


def test_a_layer_that_takes_time_first_has_its_batch_second_in_every_nested_argument():
    def case(batch):
        return af.randn(4, batch, 3), (af.randn(1, batch, 2), af.randn(1, batch, 2))

    model = nn.LSTM(3, 2)
    assert_matches(exported(model, case(2)), model, case(1), case(3))


def test_a_model_that_needs_its_first_size_is_told_to_name_its_batch():
    model = nn.Sequential(nn.GRU(3, 2))
    with pytest.raises(ValueError, match="dynamic_axes"):
        exported(model, af.randn(4, 2, 3))
    data = exported(model, af.randn(4, 2, 3), input_names=["x"], dynamic_axes={"x": {1: "batch"}})
    assert_matches(data, model, (af.randn(4, 5, 3),))


def test_arithmetic_on_a_free_size_is_exported():
    table = af.randn(20)

    def function(x):
        count = x.shape[0]
        return (
            x[-1],
            x[1:],
            x[:-1:2],
            table[:count],
            x / count**0.5,
            af.arange(1, count // 2 + 3),
            af.ones(count % 3 + 1),
        )

    assert_matches(exported(function, af.randn(4)), function, (af.randn(1),), (af.randn(8),))


def test_inputs_share_the_batch_size_where_they_agree_on_it():
    def function(x, y, scale, *, power):
        assert x.shape[0] == y.shape[0]
        return {"total": (x + y) ** power * scale}

    data = exported(function, (af.ones(2, 3), af.ones(2, 1), af.ones(3)), kwargs={"power": 2})
    assert_matches(data, lambda *x: function(*x, power=2)["total"], (af.randn(4, 3), af.randn(4, 1), af.randn(3)))


def test_an_image_may_have_a_free_size():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1))
    data = exported(model, af.randn(1, 1, 12, 12), dynamic_axes={"input": [0, 2, 3]})
    assert_matches(data, model, (af.randn(2, 1, 9, 16),), (af.randn(1, 1, 20, 11),))


def test_a_model_is_left_as_it_was(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval())
    af.onnx.export(af.jit(model), af.randn(4, 3), tmp_path / "model.onnx", output_names=["y"], opset_version=21)
    assert [module.training for module in model.modules()] == [True, True, False]
    assert not model[0].running_mean.any()
    assert onnx.load(tmp_path / "model.onnx").graph.output[0].name == "y"


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: af.searchsorted(x, x), {}, NotImplementedError, "export: searchsorted has no mapping"),
        (lambda x: x.cumprod(1), {}, NotImplementedError, "a part of cumprod"),
        (lambda x: x + af.randn_like(x), {}, NotImplementedError, "draws random numbers"),
        (lambda x: x if x.sum() > 0 else -x, {}, TypeError, "no value"),
        (lambda x: None, {}, TypeError, "the output must be"),
        (af.exp, {"opset_version": 11}, ValueError, "use 18 to"),
        (af.exp, {"input_names": ["a", "b"]}, ValueError, "for 1 input"),
        (af.exp, {"dynamic_axes": {"x": [0]}}, ValueError, "'x' must name one of"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(tmp_path, function, options, error, message):
    with pytest.raises(error, match=message):
        af.onnx.export(function, af.ones(2, 3), tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())
