"""Building a Graph: names, look-up, errors and lifetime."""

import collections

import numpy as np
import pytest

import autoflow as af
from autoflow import nn
from autoflow.nn import functional as F


def names(graph):
    return [operation.name for operation in graph.operations()]


def test_operations_are_found_by_name_and_listed_once(graph):
    x = graph.placeholder("x", af.float32, (None, 3))
    y = graph.identity(x @ graph.constant(np.ones((3, 2), "f4"), name="w"), name="y")
    assert names(graph) == ["x", "w", "MatMul", "y"]
    product = graph.operation("MatMul")
    assert (product.type, product.num_outputs) == ("MatMul", 1)
    assert [value.name for value in product.inputs] == ["x:0", "w:0"]
    assert (y.op.name, y.index, y.shape, y.dtype) == ("y", 0, (None, 2), af.float32)
    assert graph.operation("nothing") is None
    assert len({y.op, graph.operation("y"), product}) == 2
    with pytest.raises(IndexError, match="no output 1"):
        product.output(1)


def test_an_op_with_several_results_is_one_operation(graph, run):
    values, indices = graph.constant([[1.0, 5.0], [7.0, 2.0]]).max(1)
    assert values.op == indices.op
    assert (values.op.num_outputs, indices.index) == (2, 1)
    name = values.op.name
    assert [x.tolist() for x in run(graph, [name, f"{name}:1", (name, 1)])] == [[5, 7], [1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda graph, x: graph.constant(1.0, name="x"), "named 'x' already"),
        (lambda graph, x: graph.identity(np.ones(2), name="x"), "named 'x' already"),
        (lambda graph, x: graph.identity(x, name="a:0"), "cannot name"),
        (lambda graph, x: x + af.Graph().constant(1.0), "not part of this graph"),
        (lambda graph, x: x.reshape(af.Graph().placeholder("n", af.int32, [None]).shape[0], 3), "another graph"),
        (lambda graph, x: x @ af.ones(4, 2), "inner sizes 3 and 4"),
        (lambda graph, x: x + af.ones(2), "cannot broadcast"),
        (lambda graph, x: nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1))(x), "linear"),
        (lambda graph, x: F.mse_loss(x, af.ones(2, 2, 3)), "mse_loss"),
        (lambda graph, x: graph.assign(x, x), "not a variable"),
        (lambda graph, x: graph.placeholder("y", af.float32, (-1, 2)), "None for any size"),
        (lambda graph, x: x * (nn.Parameter(af.ones(3)) * 2), "would freeze it"),
    ],
)
def test_a_bad_op_raises_where_it_is_built_and_adds_nothing(graph, build, message):
    x = graph.placeholder("x", af.float32, (None, 3))
    with pytest.raises(ValueError, match=message):
        build(graph, x)
    assert names(graph) == ["x"]


def test_an_output_has_no_value_to_read(graph):
    x = graph.placeholder("x", af.float32, ())
    for read in (x.item, x.numpy, x.tolist, lambda: bool(x > 0), lambda: graph.constant(x)):
        with pytest.raises(TypeError, match="no value"):
            read()


def test_a_placeholder_of_any_rank_takes_ops_that_need_none(graph, run):
    x = graph.placeholder("x", af.float32)
    y = F.silu(x * 2 + af.ones(2)).double()
    rows = x.reshape(-1, 2).sum(1)
    assert (y.shape, y.dtype, rows.shape) == (None, af.float64, (None,))
    for value in (np.ones(2, "f4"), np.ones((3, 1, 2), "f4")):
        got = run(graph, [y, rows], {x: value})
        np.testing.assert_allclose(got[0], np.full(value.shape, 3 / (1 + np.exp(-3))), rtol=1e-6)
        assert got[1].tolist() == [2] * (value.size // 2)


@pytest.mark.parametrize("op", [lambda x: x.sum(0), lambda x: x @ x, lambda x: x[0], lambda x: af.cat([af.ones(1), x])])
def test_an_op_that_needs_an_unknown_rank_raises(graph, op):
    with pytest.raises(ValueError, match="give the placeholder a shape"):
        op(graph.placeholder("x", af.float32, shape=None))


def test_unknown_sizes_work_as_numbers(graph, run):
    x = graph.placeholder("x", af.float32, (None, 2))
    count = x.shape[0]
    fetches = [x.sum() / count, af.arange(count), x[1:].flatten(), x * (count * 0.5), x.new_ones(count * 2)]
    got = run(graph, fetches, {x: np.arange(6, dtype="f4").reshape(3, 2)})
    assert [part.tolist() for part in got] == [5, [0, 1, 2], [2, 3, 4, 5], [[0, 1.5], [3, 4.5], [6, 7.5]], [1] * 6]


def test_writes_to_an_output_reach_its_views_and_no_earlier_reader(graph, run):
    y = graph.constant([1.0, 2.0, 3.0]) * 1
    before, tail = y + 0, y[1:]
    y[2] = 10
    tail += 1
    assert [x.tolist() for x in run(graph, [before, y, tail])] == [[1, 2, 3], [1, 3, 11], [3, 11]]


def test_outputs_can_be_written_into_new_zeros_but_not_into_a_plain_tensor(graph, run):
    x = graph.constant([1.0, 2.0])
    table = x.new_zeros(2, 2)
    table[1] = x
    assert run(graph, [table])[0].tolist() == [[0, 0], [1, 2]]
    with pytest.raises(ValueError, match="new_zeros"):
        af.zeros(2, 2)[1] = x


def test_vmap_works_on_outputs(graph, run):
    layer, values = nn.Linear(3, 2), af.ones(4, 3)
    (got,) = run(graph, [af.func.vmap(lambda row: layer(row * 2))(graph.constant(values))])
    np.testing.assert_allclose(got, layer(values * 2).detach().numpy(), atol=1e-6)


def test_a_parameter_becomes_one_variable(graph):
    layer = nn.Linear(3, 3)
    layer(F.dropout(layer(graph.placeholder("x", af.float32, (None, 3)))))
    expected = [graph.variable_of(layer.weight).op, graph.variable_of(layer.bias).op]
    assert [variable.op for variable in graph.variables()] == expected


def test_a_closed_graph_takes_no_ops_or_sessions_but_open_sessions_work():
    with af.Graph() as graph:
        y = graph.constant(2.0) * 3
        session = af.Session(graph)
    graph.close()
    for use in (
        lambda: graph.constant(1),
        lambda: y + 1,
        lambda: af.Session(graph),
        lambda: graph.add_gradients(y, y),
        lambda: graph.operation("Const"),
        graph.operations,
    ):
        with pytest.raises(af.ClosedError):
            use()
    assert session.runner().fetch(y).fetch("Const").run()[0].item() == 6


def test_a_long_chain_needs_no_recursion(graph, run):
    y = x = graph.placeholder("x", af.float32, (None,))
    for _ in range(1500):
        y = y + 1
    got = run(graph, [y, *graph.add_gradients(y, x)], {x: np.zeros(2, "f4")})
    assert [part.tolist() for part in got] == [[1500, 1500], [1, 1]]


def test_dot_shows_forward_and_backward_ops_and_keeps_names_as_text(graph):
    x = graph.placeholder('a "b" \\N &lt;', af.float32, (None, 2))
    graph.add_gradients(x.tanh(), x)
    lines = graph.to_dot().splitlines()
    assert r'  0 [label="a \"b\" \\N &amp;lt;\nPlaceholder", fillcolor="#d9f0d3"]' in lines
    assert '  0 -> 1 [label=" float32[None, 2]"]' in lines
    colours = {line.split("fillcolor=")[1] for line in lines if "gradients/" in line}
    assert len(colours) == 1
    assert colours.pop() not in next(line for line in lines if '"Tanh"' in line)


def test_a_tensors_history_becomes_a_graph(run):
    x, w = af.tensor([[1.0, 2.0]]), af.tensor([[3.0], [4.0]], requires_grad=True)
    y = ((x @ w).tanh() * 2).max(1).values
    graph = y.grad_fn.to_graph()
    *_, last = operations = list(graph.operations())
    assert [operation.type for operation in operations][:5] == ["Variable", "Const", "MatMul", "Tanh", "Mul"]
    np.testing.assert_allclose(run(graph, [last])[0], y.detach().numpy())
    y.backward()
    assert "Placeholder" in [operation.type for operation in y.grad_fn.to_graph().operations()]


def test_dot_shows_where_a_size_comes_from_and_shortens_endless_names(graph):
    af.ones(()) / graph.placeholder("x" * 20_000, af.float32, (None,)).shape[0]
    assert "0 -> 1 [style=dotted]" in graph.to_dot() and len(graph.to_dot()) < 2000


def test_a_module_that_updates_buffers_keeps_its_kind_of_result(graph):
    class Named(nn.BatchNorm1d):
        def forward(self, x):
            return collections.OrderedDict(y=super().forward(x))

    assert type(Named(3)(graph.placeholder("x", af.float32, (None, 3)))) is collections.OrderedDict


def test_assign_refuses_a_number_that_it_would_cut(graph, run):
    count = graph.variable(1)
    assert run(graph, [graph.assign(count, 2.0)]) == [2]
    with pytest.raises(ValueError, match="cannot hold"):
        graph.assign(count, 1.5)
