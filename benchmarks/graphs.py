"""Sessions beside TensorFlow's, on one frozen MobileNetV2 and on a trivial run; and how graphs scale with their size.

    python benchmarks/graphs.py sessions --tensorflow PYTHON
    python benchmarks/graphs.py chains

TensorFlow runs in an interpreter of its own, on this same file, and the two take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS, SECONDS_PER_ROUND = 3, 0.5


def median_seconds(call: Callable[[], object]) -> float:
    call()
    times, end = [], time.perf_counter() + SECONDS_PER_ROUND
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def sample(shape: list[int]) -> np.ndarray:
    return np.random.RandomState(0).uniform(-1, 1, shape).astype("f4")


def write_mobilenet(path: Path, width: float, size: int) -> None:
    """Random weights, with batch statistics under which the signal neither dies nor saturates."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf.keras.utils.set_random_seed(0)
    model = tf.keras.applications.MobileNetV2((size, size, 3), width, weights=None, classifier_activation=None)
    for layer in model.layers:
        layer.momentum = 0.0
    model(sample([4, size, size, 3]), training=True)
    function = tf.function(model).get_concrete_function(tf.TensorSpec((None, size, size, 3), name="x"))
    graph_def = convert_variables_to_constants_v2(function).graph.as_graph_def()
    assert graph_def.node[0].op == "Placeholder"
    graph_def.node[0].name, old = "x", graph_def.node[0].name
    for node in graph_def.node:
        node.input[:] = ["x" if name == old else name for name in node.input]
    path.write_bytes(graph_def.SerializeToString())


def serve_tensorflow() -> None:
    """Answer each line, a file and a shape to feed it, with the seconds per run and the first row of the result."""
    import tensorflow.compat.v1 as tf

    sessions = {}
    for line in sys.stdin:
        path, shape = json.loads(line)
        if path not in sessions:
            with tf.Graph().as_default():
                tf.import_graph_def(tf.GraphDef.FromString(Path(path).read_bytes()), name="")
                sessions[path] = tf.Session()

        def run(session: Any = sessions[path], feeds: Any = {"x:0": sample(shape)}) -> np.ndarray:  # noqa: B006, B008
            return session.run("Identity:0", feeds)

        print(json.dumps([median_seconds(run), run()[0].tolist()]), flush=True)


def race(name: str, path: Path, shape: list[int], peer: Any) -> None:
    import autoflow

    graph, values = autoflow.Graph(), sample(shape)
    graph.import_graph_def(path.read_bytes())
    with autoflow.Session(graph) as session:

        def run() -> np.ndarray:
            return session.runner().feed("x", values).fetch("Identity").run()[0].numpy()

        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(median_seconds(run))
            print(json.dumps([str(path), shape]), file=peer.stdin, flush=True)
            seconds, expected = json.loads(peer.stdout.readline())
            theirs.append(seconds)
        np.testing.assert_allclose(run()[0], expected, rtol=1e-2, atol=1e-3)
    mine, other = min(ours) * 1e3, min(theirs) * 1e3
    print(f"{name:24} autoflow {mine:8.3f} ms   TensorFlow {other:8.3f} ms   {other / mine:.2f}x", flush=True)


def sessions(options: argparse.Namespace) -> None:
    import autoflow

    with tempfile.TemporaryDirectory() as folder:
        trivial, model = Path(folder, "trivial.pb"), options.model or Path(folder, "mobilenet.pb")
        graph = autoflow.Graph()
        graph.identity(graph.placeholder("x", autoflow.float32, (4,)).square(), name="Identity")
        trivial.write_bytes(graph.to_graph_def())
        if not model.exists():
            settings = ["--model", model, "--width", str(options.width), "--size", str(options.size)]
            subprocess.run([options.tensorflow, __file__, "write", *settings], check=True)
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([options.tensorflow, __file__, "serve"], **pipes) as peer:
            race("trivial run", trivial, [4], peer)
            for batch in (1, 32):
                race(f"MobileNetV2, batch {batch}", model, [batch, options.size, options.size, 3], peer)


def chain(length: int) -> None:
    """Processor time, which other work on the machine disturbs less than the clock's."""
    import autoflow

    marks = [time.process_time()]

    def lap(name: str) -> None:
        marks.append(time.process_time())
        print(f"{length:7,} nodes: {name:24} {(marks[-1] - marks[-2]) / length * 1e6:6.0f} us per node", flush=True)

    graph, copy = autoflow.Graph(), autoflow.Graph()
    y = x = graph.placeholder("x", autoflow.float32, (None, 4))
    for _ in range(length):
        y = y.tanh()
    lap("build")
    data = graph.to_graph_def()
    lap("to_graph_def")
    graph.add_gradients(y, x)
    lap("add_gradients")
    copy.import_graph_def(data)
    lap("import_graph_def")
    copy.add_gradients(copy.operation(y.op.name).output(), copy.operation("x").output())
    lap("add_gradients, imported")
    autoflow.Session(graph).runner().feed(x, sample([2, 4])).fetch(y).run()
    lap("first run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["sessions", "chains", "write", "serve"], help="the last two are TensorFlow's")
    parser.add_argument("--tensorflow", default=sys.executable, metavar="PYTHON", help="an interpreter that has it")
    parser.add_argument("--model", type=Path, metavar="FILE", help="keeps the frozen MobileNetV2 between calls")
    parser.add_argument("--width", type=float, default=1.0, help="its width multiplier (default: 1.0)")
    parser.add_argument("--size", type=int, default=224, help="its images' side (default: 224)")
    parser.add_argument("--lengths", type=int, nargs="+", default=[10_000, 100_000], metavar="N", help="of the chains")
    options = parser.parse_args()
    if options.what == "write":
        write_mobilenet(options.model, options.width, options.size)
    elif options.what == "serve":
        serve_tensorflow()
    elif options.what == "sessions":
        sessions(options)
    else:
        for length in options.lengths:
            chain(length)


if __name__ == "__main__":
    main()
