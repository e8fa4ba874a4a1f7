"""Random programs give PyTorch's values and gradients: eagerly, under jit and in a Session.

The suite runs a few, always the same. For a long run with new ones:

    AUTOFLOW_TEST_PROGRAMS=3000 python -m pytest tests/programs -n0 --hypothesis-show-statistics
"""

import contextlib
import ctypes
import os
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, assume, event, given, settings

import autoflow as af
from autoflow.compiler import chains, plan
from autoflow.core.arrays import peek
from tests.programs.guards import guarded
from tests.programs.statements import FAMILIES, programs
from tests.programs.writer import keeping_saved_values, weighted

LONG_RUN = int(os.environ.get("AUTOFLOW_TEST_PROGRAMS", 0))
THRESHOLDS = [
    (chains, "SHARED_NANOSECONDS"),
    (chains, "_TRIFLING_NANOSECONDS"),
    (chains, "_BAND_BYTES"),
    (plan, "_CHUNK_NANOSECONDS"),
]
"""They decide how work is divided among threads, which must not show in the results."""


def described(results):
    return [(tuple(result.shape), str(result.dtype).split(".")[1]) for result in results]


def by_pytorch(program):
    with keeping_saved_values():
        try:
            return program.function(torch)(*program.tensors(torch))
        except RuntimeError:  # it lacks a few gradients, and cannot follow some writes to views
            assume(False)


def in_session(program):
    graph, tensors = af.Graph(), program.tensors(af)
    inputs = [graph.placeholder(name, x.dtype, x.shape) for name, x in zip(program.inputs, tensors, strict=True)]

    def gradients(ys, xs, again=False):
        totals = [weighted(af, y) for y in ys if y.is_floating_point()]
        return graph.add_gradients([*totals, *(x.detach().sum() for x in xs)], xs)

    outputs = program.function(af, gradients=gradients)(*inputs)
    with af.Session(graph) as session:
        runner = session.runner()
        for output in outputs:
            runner.fetch(graph.identity(output))
        for placeholder, tensor in zip(inputs, tensors, strict=True):
            runner.feed(placeholder, tensor.detach())
        return [runner.run() for _ in range(2)]


def runs(program):
    """The results of each way to run a program. A first run goes op by op, and a second is compiled."""
    function = program.function(af)
    for way, call in {"eager": function, "jit": af.jit(function)}.items():
        for turn in ("first", "second"):
            yield f"{turn} {way} run", call(*program.tensors(af))
    if program.is_functional and program.results:
        event("also run in a Session")
        yield from zip(("first Session run", "second Session run"), in_session(program), strict=True)


@contextlib.contextmanager
def machine_for(program):
    def gather(launches, threads, original=chains.gather):
        gathered = original(launches, threads)
        if any(chain.bands > 1 for chain in gathered):
            event("formed a chain")
        return gathered

    with contextlib.ExitStack() as stack:
        stack.callback(af.set_num_threads, af.get_num_threads())
        af.set_num_threads(program.threads)
        stack.enter_context(mock.patch.object(chains, "gather", gather))
        for module, name in THRESHOLDS:
            stack.enter_context(mock.patch.object(module, name, getattr(module, name) / program.magnification))
        yield


def check(program):
    expected = by_pytorch(program)
    wanted = [result.detach().double().numpy() for result in expected]
    largest = np.max([abs(values).max(initial=1) for values in wanted], initial=program.cancelled)
    assume(largest < (1e4 if program.epsilon > 1e-4 else 1e12))
    with guarded(), machine_for(program):
        try:
            for way, results in runs(program):
                assert described(results) == described(expected), way
                for number, (result, values) in enumerate(zip(results, wanted, strict=True)):
                    scale = (
                        min(200 * program.epsilon, 0.05) * abs(values).max(initial=1) + 8 * program.epsilon * largest
                    )
                    allowed = scale if result.is_floating_point() else 0
                    gaps = np.subtract(peek(result), values, dtype="f8")
                    gap = max(np.max(gaps, initial=0), -np.min(gaps, initial=0))  # assert_allclose takes far longer
                    assert gap <= allowed, f"result {number} of the {way}"
        except RuntimeError as error:
            if program.is_functional or "was overwritten" not in str(error):
                raise
            event("a saved value was overwritten, so only values were compared")
            program.results = [result for result in program.results if "gradients" not in result]
            assume(not any("gradients" in line for line in program.lines))
            check(program)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_programs_agree_with_pytorch(family):
    @settings(
        max_examples=LONG_RUN or 15,
        derandomize=not LONG_RUN,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(family))
    def run(program):
        check(program)

    run()


@pytest.mark.parametrize("offset", [-1, 4 * 997])
def test_guards_notice_a_stray_byte(offset):
    with pytest.raises(AssertionError, match="guard"), guarded():
        x = af.ones(997, 1, 1)
        ctypes.memset(x._data.address + offset, 0, 1)
