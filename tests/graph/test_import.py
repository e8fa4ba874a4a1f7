"""GraphDef in, and op_builder."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import autoflow as af
from autoflow.graph.tensorflow import schema
from autoflow.graph.tensorflow.schema import Sizes
from autoflow.nn import functional as F


def graph_def(*nodes, producer=1000):
    """A node is its name, its type, its inputs and perhaps a dict of attributes."""
    message = schema.graph_def_class()()
    message.versions.producer = producer
    for name, type, *inputs in nodes:
        attributes = inputs.pop() if inputs and isinstance(inputs[-1], dict) else {}
        node = message.node.add(name=name, op=type, input=inputs)
        for key, value in attributes.items():
            schema.write_attribute(node.attr.add(key=key).value, value)
    return message


def data(*nodes, **options):
    return graph_def(*nodes, **options).SerializeToString()


def const(name, value, dtype=af.float32):
    return name, "Const", {"dtype": dtype, "value": af.tensor(value, dtype)}


def placeholder(name, *shape, dtype=af.float32):
    return name, "Placeholder", {"dtype": dtype, "shape": Sizes(shape)}


def listed(shape, field, values, dtype=af.float32):
    """A constant that lists its values, as TensorFlow writes small and uniform ones."""
    message = graph_def(const("c", [], dtype))
    tensor = message.node[0].attr[1].value.tensor
    del tensor.tensor_shape.dim[:]
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)
    getattr(tensor, field).extend(values)
    return message.SerializeToString()


def test_a_keras_model_that_tensorflow_wrote_gives_its_results_and_gradient(graph, run):
    stored = np.load(Path(__file__).parent / "data" / "keras_model.npz")
    graph.import_graph_def(stored["graph_def"].tobytes(), trainable=True)
    x, y = (graph.operation(name).output() for name in ("x", "Identity"))
    assert (y.shape, len(graph.variables())) == ((None, 2), stored["weights"])
    for got, key in zip(run(graph, [y, *graph.add_gradients(y, x)], {x: stored["x"]}), ("y", "gradient"), strict=True):
        np.testing.assert_allclose(got, stored[key], atol=1e-5)


def test_nodes_in_any_order_keep_their_names_types_and_outputs(graph, run):
    nodes = data(
        ("y", "AddV2", "halves:1", "halves", "^check"),
        ("halves", "Split", "axis", "x", {"num_split": 2, "_output_shapes": ()}),
        ("check", "NoOp", "^x"),
        const("axis", 1, af.int32),
        placeholder("x", None, 4),
    )
    for prefix in ("", "a", "b/"):
        graph.import_graph_def(nodes, prefix)
    halves, y = graph.operation("a/halves"), graph.operation("a/y")
    assert (halves.type, halves.num_outputs, halves.output(1).shape) == ("Split", 2, (None, 2))
    assert [x.name for x in y.inputs] == ["a/halves:1", "a/halves:0"]
    assert y.control_inputs == (graph.operation("a/check"),)
    assert len(list(graph.operations())) == 15
    assert run(graph, ["b/y"], {"b/x": [[1, 2, 3, 4]]})[0].tolist() == [[4, 6]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"\xff\xfe garbage", "not a GraphDef"),
        (b'node { name: "x" op: "Placeholder" }', "not a GraphDef"),
        (b"\x08\x01\x12\x00", "not a SavedModel"),
        (data(const("a", np.ones(9)))[:-20], "not a GraphDef"),
        (data(const("a", 1), const("taken", 1)), "named 'taken' already"),
        (data(const("a", 1), const("a", 1)), "two nodes named 'a'"),
        (data(const("a", 1), ("b", "Neg", "missing")), "'b' reads 'missing'"),
        (data(const("a", 1), ("b", "Neg", "a:1")), "has 1 output"),
        (data(const("a", 1), ("b", "Neg", "a", "a")), "takes 1 input"),
        (data(const("a", 1), ("b", "Cast", "a")), "'DstT' is missing"),
        (data(const("a", 1), ("b", "LeakyRelu", "a", {"alpha": "x"})), "must be float"),
        (data(const("a", 1), ("b", "Neg", "a", {"colour": 1})), "no attribute 'colour'"),
        (data(const("a", 1), ("b", "Neg", "a", {"T": af.int32})), "the inputs make it"),
        (data(const("a", 1, af.int32), ("b", "Sigmoid", "a")), "not defined on int32"),
        (data(const("a", 1), const("b", 1, af.int32), ("c", "Mul", "a", "b")), "input 1 is int32"),
        (data(placeholder("a", 1), ("b", "ReverseV2", "a", "a")), "input 1 is float32 and must be of an integer"),
        (data(const("a", [1]), const("b", [[[], []]], af.int32), ("c", "Pad", "a", "b")), "expected Pairs"),
        (data(placeholder("a", None, 2), const("b", [[1]]), ("c", "MatMul", "a", "b")), "'c' .* inner sizes"),
        (data(const("a", 1), ("b", "Mul", "a", "c"), ("c", "Neg", "b")), "form a cycle"),
        (data(("a", "While"), ("b", "Switch"), ("c", "While"), ("d", "Unique")), "Switch, Unique, While"),
        (data(const("a", [1]), ("b", "Unpack", "a", {"num": 10**12})), "10,000 outputs"),
        (data(const("a", [2**30] * 2, af.int32), const("b", 0), ("c", "Fill", "a", "b")), "too large"),
        (listed([2**40, 2**40], "float_val", [1]), "cannot fill"),
        (listed([1], "float_val", [1, 2]), "cannot fill"),
        (listed([-1], "float_val", [1]), "incomplete shape"),
        (listed([1] * 33, "float_val", [1]), "at most 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_and_adds_nothing(graph, given, message):
    graph.constant(0, "taken")
    with pytest.raises(ValueError, match=f"import_graph_def: .*{message}"):
        graph.import_graph_def(given)
    assert [operation.name for operation in graph.operations()] == ["taken"]


def test_a_function_library_is_refused_by_name_only_if_it_is_used(graph):
    message = graph_def(const("a", 1))
    message.library.function.add().signature.name = "body"
    graph.import_graph_def(message.SerializeToString())
    message.node.add(name="call", op="PartitionedCall")
    with pytest.raises(ValueError, match="PartitionedCall, nor is the library of the functions body"):
        graph.import_graph_def(message.SerializeToString(), "again")


def test_damaged_bytes_import_or_raise_value_error():
    whole = data(
        *(placeholder("x", None, 4, 4, 1), const("w", np.ones((2, 2, 1, 2))), const("shape", [-1, 8], af.int32)),
        ("c", "Conv2D", "x", "w", {"strides": (1, 2, 2, 1), "padding": "SAME"}),
        ("y", "Reshape", "c", "shape"),
    )
    random = np.random.default_rng(0)
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + random.bytes(1) + whole[position + 1 :]):
            graph, imported = af.Graph(), False
            with contextlib.suppress(ValueError):
                graph.import_graph_def(damaged)
                imported = True
            assert imported or not list(graph.operations())


@pytest.mark.parametrize(
    ("field", "values", "dtype", "expected"),
    [
        ("float_val", [1, 2], af.float32, [1, 2, 2]),
        ("int_val", [], af.int8, [0, 0, 0]),
        ("half_val", [0x3C00], af.float16, [1, 1, 1]),
        ("half_val", [0x4000], af.bfloat16, [2, 2, 2]),
        ("string_val", [b"a", b"b\0"], af.string, [b"a", b"b\0", b"b\0"]),
    ],
)
def test_a_constant_repeats_its_last_listed_value(graph, field, values, dtype, expected):
    graph.import_graph_def(listed([3], field, values, dtype))
    assert af.Session(graph).runner().fetch("c").run()[0].tolist() == expected


def test_an_old_files_empty_placeholder_shape_means_any_shape(graph):
    graph.import_graph_def(data(placeholder("x"), producer=21), "old")
    graph.import_graph_def(data(placeholder("x"), producer=22), "new")
    assert [operation.output().shape for operation in graph.operations()] == [None, ()]


def test_shape_arithmetic_gives_shapes_and_is_worked_out_for_each_feed(graph):
    nodes = data(
        *(placeholder("x", None, 2, 3), const("zero", [0], af.int32), const("one", [1], af.int32)),
        *(const("free", -1, af.int32), ("shape", "Shape", "x")),
        ("batch", "StridedSlice", "shape", "zero", "one", "one", {"shrink_axis_mask": 1}),
        *(("sizes", "Pack", "batch", "free"), ("y", "Reshape", "x", "sizes")),
    )
    graph.import_graph_def(nodes)
    assert graph.operation("y").output().shape == (None, 6)
    runner = af.Session(graph).runner().fetch("y")
    assert [runner.feed("x", np.zeros((n, 2, 3), "f4")).run()[0].shape for n in (1, 4)] == [(1, 6), (4, 6)]
    assert runner.feed("batch", 8).run()[0].shape == (8, 3)


def test_an_axis_may_be_fed_computed_or_a_variable(graph):
    x, fed, kept = graph.constant([[1, 2], [3, 4]]), graph.placeholder("fed", af.int64, ()), graph.variable(0)
    total = graph.op_builder("Sum", "total").add_input(x).add_input((fed + kept) % 2).build()
    runner = af.Session(graph).runner().fetch(total)
    assert [runner.feed(fed, axis).run()[0].tolist() for axis in (0, 1, 0)] == [[4, 6], [3, 7], [4, 6]]
    runner.add_target(graph.assign(kept, kept + 1))
    assert [runner.run()[0].tolist() for _ in range(2)] == [[4, 6], [3, 7]]


def test_the_size_limit_holds_for_sizes_that_feeds_decide(graph, run):
    graph.import_graph_def(
        data(placeholder("sizes", 2, dtype=af.int32), const("one", 1), ("y", "Fill", "sizes", "one"))
    )
    with pytest.raises(ValueError, match=r"y \(Fill\).*too large"):
        run(graph, ["y"], {"sizes": [2**30] * 2})


def test_a_default_is_used_until_it_is_fed(graph, run):
    graph.import_graph_def(data(const("c", [2]), ("x", "PlaceholderWithDefault", "c", {"shape": Sizes((None,))})))
    assert [run(graph, ["x"], feeds)[0].tolist() for feeds in ({}, {"x": [1, 3]})] == [[2], [1, 3]]


def test_checks_raise_when_they_run_and_name_their_node(graph, run):
    nodes = data(
        *(placeholder("ok", dtype=af.bool), placeholder("x"), const("text", "no", af.string)),
        *(("guard", "Assert", "ok", "text"), ("y", "CheckNumerics", "x", "^guard", {"message": "{x}"})),
    )
    graph.import_graph_def(nodes)
    assert run(graph, ["y"], {"ok": True, "x": 1}) == [1]
    with pytest.raises(ValueError, match="operation 'guard'"):
        run(graph, ["y"], {"ok": False, "x": 1})
    with pytest.raises(ValueError, match="NaN or an infinity: {x}"):
        run(graph, ["y"], {"ok": True, "x": np.inf})


def test_strings_are_fed_moved_compared_and_fetched(graph, run):
    x = graph.placeholder("x", af.string, (None,))
    picked = graph.op_builder("Gather", "picked").add_input(x).add_input(graph.constant([1, 0])).build().output()
    got = run(graph, [picked, picked == graph.constant("é")], {x: ["é", b"\0"]})
    assert [part.tolist() for part in got] == [[b"\0", "é".encode()], [False, True]]
    with pytest.raises(TypeError, match="not defined on strings"):
        x * x


MODEL = data(
    *(placeholder("x", None, 2), const("w", [[1, 0], [0, 1]]), ("w/read", "Identity", "w"), const("eps", 1e-3)),
    *(const("mean", [0, 0]), const("variance", [1, 1]), const("scale", [1, 1]), const("offset", [0, 0])),
    *(("total", "AddV2", "variance", "eps"), ("root", "Rsqrt", "total"), ("gain", "Mul", "root", "scale")),
    *(("centre", "Mul", "mean", "gain"), ("shift", "Sub", "offset", "centre"), ("product", "MatMul", "x", "w/read")),
    *(("scaled", "Mul", "product", "gain"), ("y", "AddV2", "scaled", "shift")),
)


def test_trainable_makes_variables_of_weights_but_not_of_statistics_or_scalars(graph):
    graph.import_graph_def(MODEL, "all", trainable=True)
    graph.import_graph_def(MODEL, "some", trainable=["mean"])
    assert [x.op.name for x in graph.variables()] == ["all/w", "all/scale", "all/offset", "some/mean"]
    with pytest.raises(ValueError, match="'w/read' cannot be trainable"):
        graph.import_graph_def(MODEL, "bad", trainable=["w/read"])


def test_an_imported_model_is_fine_tuned_and_written_out_again(graph, run):
    graph.import_graph_def(MODEL, trainable=True)
    inputs, weights = np.eye(2, dtype="f4"), graph.variables()
    loss = F.cross_entropy(graph.operation("y").output(), af.tensor([1, 0]))
    with af.Session(graph) as session:
        runner = session.runner().feed("x", inputs)
        for weight, gradient in zip(weights, graph.add_gradients(loss, weights), strict=True):
            runner.add_target(graph.assign(weight, weight - gradient))
        for _ in range(20):
            runner.run()
        tuned = af.Graph()
        tuned.import_graph_def(session.freeze().to_graph_def())
    assert tuned.variables() == []
    assert run(tuned, ["y"], {"x": inputs})[0].argmax(1).tolist() == [1, 0]


def test_op_builder_chains_and_infers_types(graph, run):
    x = graph.op_builder("Placeholder", "x").set_attr("dtype", af.int32).build().output()
    a = graph.op_builder("Const", "a").set_attr("dtype", af.int32).set_attr("value", [[2], [3]]).build().output()
    builder = graph.op_builder("MatMul", "y").add_input(a).add_input(x).set_attr("transpose_a", True)
    y = builder.build()
    total = graph.op_builder("AddN", "total").add_input_list([y.output()] * 3).build()
    assert (y.type, total.output().dtype) == ("MatMul", af.int32)
    assert run(graph, ["total"], {x: [[5], [7]]})[0].tolist() == [[93]]
    with pytest.raises(ValueError, match="has been built"):
        builder.set_attr("transpose_b", True)
    with pytest.raises(ValueError, match="'Nonsense' is not supported"):
        graph.op_builder("Nonsense", "z")
    with pytest.raises(ValueError, match="not part of this graph"):
        af.Graph().op_builder("Neg", "z").add_input(x)


def test_a_control_input_runs_with_its_operation(graph):
    count = graph.variable(0)
    step = graph.op_builder("NoOp", "step").add_control_input(graph.assign(count, count + 1).op).build()
    runner = af.Session(graph).runner().add_target(step).fetch(count)
    assert [runner.run()[0].item() for _ in range(3)] == [0, 1, 2]
