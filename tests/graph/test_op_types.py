"""Each of TensorFlow's op types, through op_builder, against TensorFlow's own results."""

import re
from pathlib import Path

import numpy as np
import pytest

import autoflow as af
from autoflow.graph.tensorflow import OP_TYPES
from tests.graph import op_cases, tensorflow_peer

EXPECTED = np.load(op_cases.RESULTS)
EVERY_CASE = pytest.mark.parametrize("case", op_cases.CASES, ids=lambda case: case.name)


def check(case, results):
    for position, result in enumerate(results):
        np.testing.assert_allclose(result, EXPECTED[f"{case.name}:{position}"], 1e-4, 1e-4, strict=True)


@EVERY_CASE
@pytest.mark.parametrize("declared", ["sizes", "no rank"])
def test_fed_values_and_gradients(graph, run, case, declared):
    def declare(name, value):
        return graph.placeholder(name, af.tensor(value).dtype, [None] * value.ndim if declared == "sizes" else None)

    outputs, loss, sources = case.build(graph, declare)
    gradients = graph.add_gradients(loss, sources) if sources else []
    check(case, run(graph, [*outputs, *gradients], case.feeds))


@EVERY_CASE
def test_constants_give_the_shapes_and_survive_a_round_trip(graph, run, case):
    outputs, loss, sources = case.build(graph, lambda name, value: graph.constant(value, name))
    for position, output in enumerate(outputs):
        assert output.shape == EXPECTED[f"{case.name}:{position}"].shape
    unmapped = ("TopKV2", "Conv3D")
    outputs += graph.add_gradients(loss, sources) if sources and case.type not in unmapped else []
    copy = af.Graph()
    copy.import_graph_def(graph.to_graph_def())
    assert copy.operation("op").type == case.type
    check(case, run(copy, [output.name for output in outputs]))


def test_every_op_type_has_a_case():
    tested_apart = {"Assert", "Const", "NoOp", "Placeholder", "RandomUniform"}
    assert {case.type for case in op_cases.CASES} | tested_apart == set(OP_TYPES)


def test_the_manual_lists_every_op_type():
    page = (Path(__file__).parents[2] / "docs" / "graphdef.md").read_text()
    assert set(re.findall(r"\w+", page.split("```text")[1].split("```")[0])) == set(OP_TYPES)


@pytest.mark.skipif(not tensorflow_peer.PYTHON, reason="AUTOFLOW_TENSORFLOW_PYTHON is not set")
def test_the_stored_results_are_tensorflows():
    for key, value in op_cases.tensorflow_results().items():
        np.testing.assert_allclose(EXPECTED[key], value, 1e-4, 1e-4, err_msg=key)
