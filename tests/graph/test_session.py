"""Sessions and Runners."""

import collections
import dataclasses
import json
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import nn
from autoflow.graph import session as session_module
from autoflow.nn import functional as F
from tests.ops.harness import assert_same


def value(session, where):
    return session.runner().fetch(where).run()[0].tolist()


def test_feeding_any_output_cuts_off_what_lies_above(graph, run):
    y0 = graph.identity(graph.placeholder("x", af.float32, ()).square(), name="y0")
    y1 = y0.square()
    graph.placeholder("unused", af.float32, ())
    assert run(graph, [y1, y0], {"y0:0": 4}) == [16, 4]
    with pytest.raises(ValueError, match="'x' is needed"):
        run(graph, [y1])


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda runner: runner.fetch("nothing"), ValueError, "'nothing'"),
        (lambda runner: runner.add_target("nothing"), ValueError, "'nothing'"),
        (lambda runner: runner.feed("x:1", 0), ValueError, "no output 1"),
        (lambda runner: runner.fetch(("x", -1)), ValueError, "no output -1"),
        (lambda runner: runner.fetch(af.Graph().placeholder("x", af.int32)), ValueError, "not part of this graph"),
        (lambda runner: runner.fetch(3), TypeError, "expected an Output"),
        (lambda runner: runner.feed("x", np.zeros((1, 2), "i8")), ValueError, r"int32\[None, 2\], got a int64"),
        (lambda runner: runner.feed("x", np.zeros((1, 3), "i4")), ValueError, r"got a int32\[1, 3\]"),
        (lambda runner: runner.feed("x", [[0.5, 1]]), ValueError, "got a float32"),
        (lambda runner: runner.feed("x", [[2**40, 1]]), ValueError, "got a int64"),
        (lambda runner: runner.run(), ValueError, "nothing to run"),
    ],
)
def test_a_bad_request_raises_at_its_own_call(graph, use, error, message):
    graph.placeholder("x", af.int32, (None, 2))
    with pytest.raises(error, match=message):
        use(af.Session(graph).runner())


def test_feeds_that_disagree_name_the_operation(graph, run):
    a, b = (graph.placeholder(name, af.float32, (None,)) for name in "ab")
    with pytest.raises(ValueError, match=r"Add .* cannot broadcast \(2,\) and \(3,\)"):
        run(graph, [a + b], {a: [1, 2], b: [1, 2, 3]})


@pytest.mark.parametrize("dtype", [af.bool, af.uint8, af.int16, af.float16, af.bfloat16, af.float64])
def test_every_dtype_is_fed_and_fetched(graph, dtype):
    x = graph.placeholder("x", dtype, (None,))
    (result,) = af.Session(graph).runner().feed(x, [0, 1]).fetch(x * x).run()
    assert (result.dtype, result.tolist()) == (dtype, [0, 1])


def test_a_closed_tensor_cannot_be_fed(graph):
    x, fed = graph.placeholder("x", af.float32, (1,)), af.ones(1)
    runner = af.Session(graph).runner().feed(x, fed).fetch(x + 1)
    fed.close()
    for use in (runner.run, lambda: runner.feed(x, fed).run()):
        with pytest.raises(af.ClosedError):
            use()


def test_results_belong_to_the_caller(graph):
    x, w, c = graph.placeholder("x", af.float32, (1,)), graph.variable([2.0]), graph.constant([3.0])
    fed, stored = np.ones(1, "f4"), graph.assign(w, w + 0)
    runner = af.Session(graph).runner().feed(x, fed).fetch(x).fetch(w).fetch(c).fetch(stored).fetch(stored)
    for _ in range(2):
        for result, expected in zip(runner.run(), (1, 2, 3, 2, 2), strict=True):
            assert result.tolist() == [expected]
            result.zero_()


def test_each_session_has_its_own_variables_and_reads_see_the_start_of_the_run(graph):
    a, b = graph.variable(1.0), graph.variable(2.0)
    swap = graph.assign(a, b), graph.assign(b, a)
    first, second = af.Session(graph), af.Session(graph)
    results = first.runner().add_target(swap[0]).add_target(swap[1]).fetch(a).run()
    assert [result.item() for result in results] == [1]
    assert [value(session, x) for session in (first, second) for x in (a, b)] == [2, 1, 1, 2]


def test_a_run_that_fails_changes_no_variable(graph):
    steps, labels = graph.variable(0), graph.placeholder("labels", af.int64, (1,))
    step = graph.assign(steps, steps + 1)
    loss = F.cross_entropy(graph.constant([[0.0, 0.0]]), labels)
    session = af.Session(graph)
    with pytest.raises(IndexError, match="label 5"):
        session.runner().feed(labels, [5]).add_target(step).fetch(loss).run()
    assert value(session, steps) == 0


def test_buffers_are_updated_only_by_runs_that_need_the_layer(graph):
    layer, x = nn.BatchNorm1d(1, momentum=None), graph.placeholder("x", af.float32, (None, 1))
    y, other = layer(x), x + 1
    with af.Session(graph) as session:
        for batch, fetch in (([[1], [3]], y), ([[50], [70]], other), ([[3], [5]], y)):
            session.runner().feed(x, batch).fetch(fetch).run()
        assert layer.running_mean.tolist() == [0]
        session.copy_to(layer)
        with pytest.raises(ValueError, match="uses nothing of this Linear"):
            session.copy_to(nn.Linear(1, 1))
    assert (layer.running_mean.tolist(), layer.num_batches_tracked.item()) == ([3], 2)


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    y: object
    rest: object = None


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda T, x, y: Result(y, x.shape), lambda result: result.y),
        (lambda T, x, y: Result(x, [y]), lambda result: result.y),
        (lambda T, x, y: [types.SimpleNamespace(ys=collections.deque([y]))], lambda result: result[0].ys[0]),
        (lambda T, x, y: T.distributions.Normal(y, 1.0), lambda result: result.loc),
    ],
)
def test_buffers_are_updated_by_runs_that_need_a_part_of_any_container(graph, pack, unpack):
    def build(T):
        class Packing(T.nn.BatchNorm1d):
            def forward(self, x):
                return pack(T, x, super().forward(x))

        return Packing(1)

    ours, theirs, x = build(af), build(torch), graph.placeholder("x", af.float32, (None, 1))
    y, other = unpack(ours(x)), x + 1
    with af.Session(graph) as session:
        for fetch in (other, other, y):
            (value,) = session.runner().feed(x, [[1], [3]]).fetch(fetch).run()
        session.copy_to(ours)
    assert_same([value, *ours.buffers()], [unpack(theirs(torch.tensor([[1.0], [3.0]]))), *theirs.buffers()])


def test_a_lazy_layer_may_have_its_first_call_in_a_graph(graph):
    layer = nn.LazyLinear(2)
    y = layer(graph.constant([1.0, 2.0, 3.0]))
    assert_same(af.Session(graph).runner().fetch(y).run()[0], layer(af.tensor([1.0, 2.0, 3.0])).detach())
    assert layer.weight.all()


def test_a_module_reads_what_it_has_written_to_a_buffer(graph):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", af.zeros(()))

        def forward(self, x):
            self.total.add_(x)
            return self.total * 1

    y, session = Total()(graph.constant(2.0)), af.Session(graph)
    assert [value(session, y) for _ in range(3)] == [2, 4, 6]


def test_dropout_draws_afresh_and_backward_uses_the_same_mask(graph):
    x = graph.constant(np.ones(64, "f4"))
    y = F.dropout(x)
    runner = af.Session(graph).runner().fetch(y).fetch(*graph.add_gradients(y, x))
    first, second = ([result.tolist() for result in runner.run()] for _ in range(2))
    assert first[0] == first[1] != second[0] == second[1]


def test_a_camera_frame_in_a_blob_reaches_a_convolution(graph, run):
    frame = np.random.default_rng(0).integers(0, 255, (1, 4, 5, 3), np.uint8)
    blob = af.Blob.wrap(af.TensorDesc(af.Precision.U8, (1, 3, 4, 5), af.Layout.NHWC), frame)
    x = graph.placeholder("x", af.uint8, (1, 3, None, None))
    (got,) = run(graph, [F.conv2d(x.float(), af.ones(1, 3, 1, 1))], {x: blob})
    np.testing.assert_array_equal(got[:, 0], frame.sum(3))


def test_a_trace_lists_kernels_with_their_operations(graph, tmp_path):
    x = graph.placeholder("x", af.float32, (8, 8))
    y = graph.identity((x @ x).tanh() + 1, name="y")
    runner = af.Session(graph, af.SessionConfig(threads=1)).runner().feed(x, np.zeros((8, 8), "f4")).fetch(y)
    assert runner.run_and_fetch_metadata().metadata.steps == []
    run = runner.set_options(af.RunOptions(trace=True)).run_and_fetch_metadata()
    assert run.outputs[0].sum().item() == 64
    assert {name for step in run.metadata.steps for name in step.operations} == {"MatMul", "Tanh", "Add", "y"}
    assert all(step.seconds >= 0 for step in run.metadata.steps)
    run.metadata.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [(step.name, "X") for step in run.metadata.steps]
    with pytest.raises(ValueError, match="threads=0"):
        af.SessionConfig(threads=0)


def test_runs_from_threads_keep_their_own_results_and_lose_no_update(graph):
    x, total = graph.placeholder("x", af.float32, (None, 64)), graph.variable(0)
    y, count, session = (x @ af.ones(64, 64) * 2).sum(), graph.assign(total, total + 1), af.Session(graph)

    def work(number):
        session.runner().add_target(count).run()
        return session.runner().feed(x, np.full((64 + number % 2, 64), number, "f4")).fetch(y).run()[0].item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(30))) == [n * 8192 * (64 + n % 2) for n in range(30)]
    assert value(session, total) == 30


def test_runs_overlap_and_close_waits_for_them(graph, monkeypatch):
    y, session = graph.constant(1.0) + 1, af.Session(graph)
    runner, inside, release, execute = (
        session.runner().fetch(y),
        threading.Barrier(3),
        threading.Event(),
        session_module.execute,
    )

    def held(*arguments):
        inside.wait(60)
        release.wait(60)
        execute(*arguments)

    monkeypatch.setattr(session_module, "execute", held)
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(runner.run) for _ in range(2)]
        inside.wait(60)
        closing = threads.submit(session.close)
        with pytest.raises(TimeoutError):
            closing.result(0.05)
        release.set()
        assert [run.result()[0].item() for run in runs] == [2, 2]
    session.close()
    for use in (runner.run, session.runner, session.freeze, lambda: runner.fetch(y)):
        with pytest.raises(af.ClosedError):
            use()


def test_plans_are_kept_in_a_bounded_cache(graph):
    x = graph.placeholder("x", af.float32, (None,))
    session = af.Session(graph)
    runner = session.runner().fetch(x + 1)
    for size in range(100):
        assert runner.feed(x, np.zeros(size, "f4")).run()[0].tolist() == [1] * size
    assert len(session._plans) <= 64


def test_a_session_runs_inside_jit(graph):
    x = graph.placeholder("x", af.float32, ())
    runner = af.Session(graph).runner().fetch(x * 2)
    step = af.jit(lambda t: runner.feed(x, t + 1).run()[0] + 1)
    assert [step(af.tensor(float(n))).item() for n in range(3)] == [3, 5, 7]


def test_freeze_gives_a_graph_of_the_present_values(graph):
    layer, x = nn.BatchNorm1d(1), graph.placeholder("x", af.float32, (None, 1))
    w = graph.variable(1.0, name="w")
    graph.assign(w, w * 3, name="grow")
    graph.identity(layer(x).new_ones(x.shape[0]) * w, name="y")
    session = af.Session(graph)
    session.runner().add_target("grow").run()
    frozen = session.freeze()
    assert (frozen.variables(), frozen.operation("w").type) == ([], "Const")
    runner = af.Session(frozen).runner().feed("x", [[1], [2]]).add_target("grow").fetch("y")
    assert [runner.run()[0].tolist() for _ in range(2)] == [[3, 3], [3, 3]]
    assert [operation.name for operation in session.freeze(["w"]).operations()] == ["w"]


def test_a_traced_run_is_also_seen_by_the_profiler(graph):
    x = graph.placeholder("x", af.float32, (2,))
    runner = af.Session(graph).runner().feed(x, [1, 2]).fetch(x * 2).set_options(af.RunOptions(trace=True))
    with af.profile() as profile:
        (step,) = runner.run_and_fetch_metadata().metadata.steps
    assert [each.seconds for each in profile.steps] == [step.seconds]
