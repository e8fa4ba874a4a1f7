"""add_gradients."""

import copy

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import nn
from autoflow.nn import functional as F


@pytest.mark.parametrize("shape", [(), None])
def test_the_table_of_gradients(graph, run, shape):
    x, x2 = (graph.placeholder(name, af.float32, shape) for name in ("x", "x2"))
    y0 = x.square()
    y1, y2 = y0.square(), y0 + x2
    rows = [
        (y1, [x, y0], None, [108, 18]),
        (y2, [x, x2], None, [6, 1]),
        ([y0, y1], x, None, [114]),
        (y0, x, graph.add_gradients(y1, y0), [108]),
        (y1, x, graph.constant(2.0), [216]),
        (x, x, None, [1]),
        (x.detach() * x, x, None, [3]),
        (x.detach() * x2, x, None, [0]),
    ]
    for y, sources, dx, expected in rows:
        gradients = graph.addGradients(y, sources, dx)
        assert [value.item() for value in run(graph, gradients, {x: 3, x2: 2})] == expected


def test_names_begin_with_a_fresh_prefix(graph):
    x = graph.placeholder("x", af.float32, ())
    y = x.square()
    for prefix, expected in ((None, "gradients/"), (None, "gradients_1/"), ("mine", "mine/")):
        before = set(graph.operations())
        graph.add_gradients([y], [x], prefix=prefix)
        added = set(graph.operations()) - before
        assert added
        assert all(operation.name.startswith(expected) for operation in added)


def test_a_refusal_leaves_the_graph_unchanged(graph):
    x, other = graph.placeholder("x", af.float32, (2,)), graph.placeholder("other", af.float32, ())
    count = graph.placeholder("count", af.int32, ())
    y = x.square() * count
    graph.add_gradients(y, x, prefix="taken")
    before = list(graph.operations())
    for arguments, message in (
        ((y, x, None, "taken"), "'taken' is in use"),
        ((y, x, [y, y]), "2 dx for 1 y"),
        ((y, [x, other]), "no y depends on other"),
        ((y, count), "floating-point"),
        (([y, y], x, [None, af.ones(3)]), "cannot seed"),
    ):
        with pytest.raises(ValueError, match=message):
            graph.add_gradients(*arguments)
        assert list(graph.operations()) == before


def test_gradients_can_be_added_after_a_session_has_run(graph):
    x = graph.placeholder("x", af.float32, ())
    y = x * x * x
    with af.Session(graph) as session:
        for expected in (8, 12, 12):
            assert session.runner().feed(x, 2).fetch(y).run()[0].item() == expected
            (y,) = graph.add_gradients(y, x)


@pytest.mark.parametrize("shapes", [((None, None), (None, None)), (None, None)])
@pytest.mark.parametrize("fed", [((1, 3), (4, 3)), ((4, 1), (1, 3)), ((4, 3), (4, 3))])
def test_broadcasting_is_undone_for_sizes_known_only_when_fed(graph, run, shapes, fed):
    a, b = (graph.placeholder(name, af.float64, shape) for name, shape in zip("ab", shapes, strict=True))
    values = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in fed]
    expected = torch.autograd.grad((values[0] * values[1]).sin().sum(), values)
    feeds = {x: value.detach().numpy() for x, value in zip((a, b), values, strict=True)}
    for got, wanted in zip(run(graph, graph.add_gradients((a * b).sin().sum(), [a, b]), feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, x: lib.nn.functional.silu(x) * x.softmax(1),
        lambda lib, x: x.var(0) * x.mean(0) * x.max(0).values,
        lambda lib, x: lib.nn.functional.cross_entropy(x, x.argmax(1)),
        lambda lib, x: lib.nn.functional.relu6(x - x[:1]) * x,
    ],
)
def test_composites_match_pytorch_to_third_order(graph, run, function):
    value = torch.tensor(np.random.default_rng(0).normal(size=(4, 3)), requires_grad=True)
    x = graph.placeholder("x", af.float64, (None, 3))
    y, reference = function(af, x), function(torch, value)
    for _ in range(3):
        (y,) = graph.add_gradients(y.sin(), x)
        (reference,) = torch.autograd.grad(reference.sin().sum(), value, create_graph=True)
    np.testing.assert_allclose(run(graph, [y], {x: value.detach().numpy()})[0], reference.detach().numpy(), atol=1e-12)


def test_one_model_has_the_same_gradients_eagerly_under_jit_and_in_a_session(graph):
    af.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(0.3)),
        *(nn.Flatten(), nn.Linear(36, 5)),
    )
    batches = [(af.randn(size, 1, 6, 6), af.randint(5, (size,))) for size in (4, 7, 4)]

    def gradients(twin, images, labels):
        return af.autograd.grad(F.cross_entropy(twin(images), labels), list(twin.parameters()))

    results, twins = [], [copy.deepcopy(model), copy.deepcopy(model)]
    for twin, step in zip(twins, (gradients, af.jit(gradients)), strict=True):
        af.manual_seed(1)
        results.append([step(twin, *batch) for batch in batches])

    af.manual_seed(1)
    x, y = graph.placeholder("x", af.float32, (None, 1, 6, 6)), graph.placeholder("y", af.int64, (None,))
    outputs = graph.add_gradients(F.cross_entropy(model(x), y), list(map(graph.variable_of, model.parameters())))
    with af.Session(graph) as session:
        runner = session.runner()
        for output in outputs:
            runner.fetch(output)
        for (images, labels), eager, jitted in zip(batches, *results, strict=True):
            for got, *others in zip(runner.feed(x, images).feed(y, labels).run(), eager, jitted, strict=True):
                for other in others:
                    np.testing.assert_allclose(got.numpy(), other.numpy(), atol=1e-5)
        session.copy_to(model)
    for got, expected in zip(model.buffers(), twins[0].buffers(), strict=True):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5)
