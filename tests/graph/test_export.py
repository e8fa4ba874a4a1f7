"""GraphDef out: read back by autoflow and, if AUTOFLOW_TENSORFLOW_PYTHON is an interpreter with it, by TensorFlow."""

import functools

import numpy as np
import pytest

import autoflow as af
from autoflow import nn
from autoflow.nn import functional as F
from tests.graph import tensorflow_peer


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(7, 8, padding_idx=0), nn.LayerNorm(8)
        self.places = nn.Parameter(af.randn(9, 8))
        self.mix, self.head = nn.Linear(8, 24), nn.Linear(8, 3)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.places[: tokens.shape[1]]
        query, key, value = (part.unflatten(-1, (2, 4)).transpose(1, 2) for part in self.mix(self.norm(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = F.gelu(x + mixed.transpose(1, 2).flatten(2))
        return self.head(x[:, -1] + x[:, 1:-1].mean(1))


class Miscellany(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Conv1d(2, 4, 3, padding=2, dilation=2, groups=2)

    def forward(self, x):
        y = F.leaky_relu(self.line(self.line(x)[:, :2]))[:, :, ::2].cumsum(2)
        best, places = y.max(1)
        return af.cat(
            [F.softplus(best[:, :1]), y.gather(1, places[:, None]).var(2), F.elu(y).flip(1)[:, 0, :1].clamp(-1, 1)], 1
        )


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(4, 8, 2, groups=4), nn.ReLU6(), nn.AvgPool2d(2, 1), nn.Conv2d(8, 3, 2, stride=2, padding=1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )


MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3), nn.SiLU()), (None, 4), (4,)),
    "cnn": (cnn, (None, 2, 7, 8), (2, 7, 8)),
    "attention": (Attention, (None, None), (5,)),
    "miscellany": (Miscellany, (None, 2, 6), (2, 6)),
}


@functools.cache
def training(name):
    """A graph that trains a model; runs at two batch sizes, each a step; and what a Session gives for them."""
    af.manual_seed(0)
    make, declared, shape = MODELS[name]
    graph, model = af.Graph(), make()
    x = graph.placeholder("x", af.int64 if name == "attention" else af.float32, declared)
    loss = graph.identity(F.cross_entropy(model(x), graph.placeholder("labels", af.int64, (None,))), "loss")
    weights = list(map(graph.variable_of, model.parameters()))
    gradients = graph.add_gradients(loss, weights)
    steps = [graph.assign(weight, weight - 0.5 * gradient) for weight, gradient in zip(weights, gradients, strict=True)]
    fetches = [output.name for output in (loss, *gradients, *steps, *graph.variables())]
    runs = []
    for size in (2, 3, 2):
        values = af.randint(7, (size, *shape)) if name == "attention" else af.randn(size, *shape)
        runs.append(({"x:0": values.numpy(), "labels:0": af.randint(3, (size,)).numpy()}, fetches))
    return graph, runs, results_of(graph, runs)


def results_of(graph, runs):
    results = []
    with af.Session(graph) as session:
        for feeds, fetches in runs:
            runner = session.runner()
            for name, value in feeds.items():
                runner.feed(name, value)
            results.append([x.numpy() for x in functools.reduce(af.Runner.fetch, fetches, runner).run()])
    return results


def assert_same(results, expected):
    assert not isinstance(results, str), results
    for run, expected_run in zip(results, expected, strict=True):
        for got, wanted in zip(run, expected_run, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-3, 1e-4, strict=True)


def read_back(graph):
    copy = af.Graph()
    copy.import_graph_def(graph.to_graph_def())
    return copy


@pytest.mark.parametrize("name", MODELS)
def test_a_training_graph_reads_back_with_its_names_and_variables(name):
    graph, runs, expected = training(name)
    before = list(graph.operations())
    copy = read_back(read_back(graph))
    assert list(graph.operations()) == before
    assert all(copy.operation(operation.name) for operation in before)
    assert [x.name for x in copy.variables()] == [x.name for x in graph.variables()]
    assert_same(results_of(copy, runs), expected)


def gradients_of_any_rank():
    graph = af.Graph()
    a, b = graph.placeholder("a", af.float32), graph.placeholder("b", af.float32)
    fetches = [output.name for output in graph.add_gradients(F.silu(a * b), [a, b])]
    return graph, [({"a:0": np.float32([[1], [2]]), "b:0": np.float32([3, -1, 0.5])}, fetches)]


def dropout(layer):
    graph = af.Graph()
    x = graph.placeholder("x", af.float32, (None,))
    y = layer(x)
    return graph, [({"x:0": np.ones(2000, "f4")}, [y.name, graph.add_gradients(y, x)[0].name])] * 2


class DroppedAttention(nn.Module):
    """Each query has one key, so its weight is 1 or dropped."""

    def forward(self, x):
        ones = x.new_ones(x.shape[0], 1, 1)
        return F.scaled_dot_product_attention(ones, ones, x[:, None, None], dropout_p=0.75).flatten()


def assert_drops_afresh(results):
    (first, gradient), (second, _) = results
    assert set(first.round(4)) == {0, 4}
    assert 0.7 < (first == 0).mean() < 0.8
    assert first.tolist() == gradient.tolist() != second.tolist()


def test_gradients_of_unknown_rank_read_back():
    graph, runs = gradients_of_any_rank()
    assert_same(results_of(read_back(graph), runs), results_of(graph, runs))


@pytest.mark.parametrize("layer", [nn.Dropout(0.75), DroppedAttention()])
def test_dropout_still_draws_afresh(layer):
    af.manual_seed(0)
    graph, runs = dropout(layer)
    assert_drops_afresh(results_of(read_back(read_back(graph)), runs))


def test_labels_are_still_checked():
    graph, [(feeds, _), *_], _ = training("mlp")
    with pytest.raises(ValueError, match="Assert"):
        results_of(read_back(graph), [({**feeds, "labels:0": np.array([0, 3])}, ["loss"])])


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "string"]
)
def test_constants_of_every_dtype_read_back(graph, dtype):
    value = af.tensor([[b"a\0", b""]] if dtype == "string" else [[1, 0]], getattr(af, dtype))
    graph.constant(value, "c")
    (result,) = af.Session(read_back(graph)).runner().fetch("c").run()
    assert (result.dtype, result.tolist()) == (value.dtype, value.tolist())


def test_one_error_names_every_op_without_a_mapping(graph):
    x = graph.placeholder("x", af.float32, (3,))
    x.cumprod(0).sort()
    with pytest.raises(ValueError, match=r"cumprod \(in 'Cumprod'\); key"):
        graph.to_graph_def()


def test_a_name_that_tensorflow_would_refuse_is_refused(graph):
    graph.constant(1, "my constant")
    with pytest.raises(ValueError, match="'my constant'"):
        graph.to_graph_def()


@pytest.mark.skipif(not tensorflow_peer.PYTHON, reason="AUTOFLOW_TENSORFLOW_PYTHON is not set")
def test_tensorflow_reproduces_the_exported_graphs():
    cases = [*(training(name)[:2] for name in MODELS), gradients_of_any_rank()]
    cases += map(dropout, (nn.Dropout(0.75), DroppedAttention()))
    *answers, dropped, attended = tensorflow_peer.ask(
        [tensorflow_peer.Job(graph.to_graph_def(), runs) for graph, runs in cases]
    )
    for (graph, runs), answer in zip(cases, answers, strict=False):
        assert_same(answer, results_of(graph, runs))
    assert_drops_afresh(dropped)
    assert_drops_afresh(attended)
