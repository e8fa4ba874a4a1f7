"""Sizes that are worked out from unknown ones mean the same in a GraphDef and in ONNX as they do eagerly."""

import io

import numpy as np
import onnxruntime
import pytest

import autoflow as af

FUNCTIONS = {
    "broadcast": lambda a, b: af.broadcast_tensors(a, b)[0],
    "slice": lambda a, b: b[a.shape[0] : -1 : 2],
    "tail": lambda a, b: b[-4:],
    "last": lambda a, b: b[-1],
    "fractional steps": lambda a, b: af.arange(0, b.shape[0], 0.3),
    "reciprocal": lambda a, b: b * b.shape[0] ** -1,
    "variance": lambda a, b: b.var(),
    "rounded down": lambda a, b: af.nn.functional.interpolate(b[None, None], scale_factor=1.5),
    "fractional ratio": lambda a, b: af.nn.functional.interpolate(b[None, None], 4, mode="linear"),
}
FEEDS = [{"a": np.arange(a, dtype="f4") + 1, "b": np.arange(b, dtype="f4") ** 2} for a, b in [(1, 6), (3, 3)]]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_exporters_follow_the_size(graph, run, name):
    function, imported, file = FUNCTIONS[name], af.Graph(), io.BytesIO()
    graph.identity(function(*(graph.placeholder(each, af.float32, (None,)) for each in "ab")), "y")
    imported.import_graph_def(graph.to_graph_def())
    af.onnx.export(function, (af.ones(3), af.ones(3)), file, input_names=["a", "b"], dynamic_axes={"a": [0], "b": [0]})
    for feeds in FEEDS:
        expected = function(*map(af.tensor, feeds.values())).numpy()
        for (found,) in run(imported, ["y"], feeds), onnxruntime.InferenceSession(file.getvalue()).run(None, feeds):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
