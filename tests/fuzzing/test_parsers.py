"""A damaged file is read, or refused with the documented error: no crash, hang, huge allocation or stray exception.

The suite tries a few, always the same. For a run 30 times as long, with new ones:

    AUTOFLOW_TEST_FUZZ=30 python -m pytest tests/fuzzing -rP
"""

import argparse
import collections
import gzip
import io
import itertools
import json
import os
import secrets
import signal
import struct
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import autoflow as af
from autoflow import nn
from autoflow.kernels import cache
from tests.checkpoint.test_files import everything
from tests.fuzzing.parsers import CACHE_KEY, CACHED_CODE, PARSERS
from tests.graph import op_cases

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
LONG_RUN = int(os.environ.get("AUTOFLOW_TEST_FUZZ", 0))


def written(save, value, **options):
    stream = io.BytesIO()
    save(value, stream, **options)
    return stream.getvalue()


def safetensors_samples():
    yield written(af.save, everything())
    yield from (written(af.save, part) for part in everything().values())
    yield safetensors.torch.save({"a": torch.ones(2, 3), "empty": torch.ones(0, 2), "flag": torch.tensor(True)})


def pytorch_samples():
    grid, tagged = torch.arange(6.0).reshape(2, 3), torch.ones(1)
    tagged.note = 1
    values = [
        [grid.T, grid[1:], grid[0, 0].expand(2), torch.zeros(0, 2, dtype=torch.bool)],
        [argparse.Namespace(rate=0.1), torch.nn.Parameter(grid), tagged, torch.Size([2]), torch.half, np.ones(1)],
        [np.ones((2, 1)), np.zeros((0, 2)), np.array(["ab"]), np.float32(1), np.dtype(">i2")],
        [{1, (2, 3)}, collections.Counter("a"), collections.defaultdict(list), b"x", 2j, 2**70, torch.__version__],
        torch.nn.BatchNorm1d(1).state_dict(),
    ]
    return (written(torch.save, value, pickle_protocol=protocol) for value in values for protocol in (2, 5))


def graph_def_samples():
    for case, is_fed in itertools.product(op_cases.CASES, (False, True)):
        graph = af.Graph()
        operands = [
            graph.placeholder(f"in{i}", af.float32, [None] * value.ndim)
            if is_fed and value.dtype == np.float32
            else graph.constant(value, f"in{i}")
            for i, value in enumerate(case.inputs)
        ]
        builder = graph.op_builder(case.type, "op").add_input_list(operands)
        for key, value in case.attributes.items():
            builder.set_attr(key, value)
        builder.build()
        yield graph.to_graph_def()
    af.manual_seed(0)
    for layers in ([nn.BatchNorm2d(2)], [nn.Conv2d(2, 2, 1), nn.Flatten(), nn.Dropout()]):
        graph = af.Graph()
        nn.Sequential(*layers)(graph.placeholder("x", af.float32, (None, 2, 3, 3)))
        yield from [graph.to_graph_def()] * 20


def described(arguments, body):
    return json.dumps(arguments).encode() + b"\n" + body


def tensor_bytes_samples():
    for x in (af.tensor([[b"", b"a" * 130], [b"bc", b"d"]]), af.ones(2, 3), af.ones(0, 2).bool(), af.tensor(b"a")):
        yield described([x.dtype.name, x.shape], x.tobytes())


def blob_samples():
    for precision in af.Precision:
        for layout, dims in (("NHWC", [1, 3, 2, 2]), ("ANY", [12]), ("CN", [4, 3])):
            yield described([precision.name, layout, dims], bytes(12 * precision.dtype.itemsize))


def idx_samples():
    data = struct.pack(">4I", 0x803, 4, 3, 2) + bytes(range(24))
    return data, gzip.compress(data, mtime=0)


def cache_entry_samples():
    return [cache._checksum(CACHE_KEY, CACHED_CODE) + CACHED_CODE]


def equation_samples():
    return b"bij,bjk->bik", b"...i, ...i", b"ii->i", b"a...b,b,Za->...Z", b"ij->", b"i,j"


@pytest.fixture
def fuzz(python, tmp_path):
    def start(parser, samples, seed, cases, **variables):
        (tmp_path / "samples").mkdir()
        for number, sample in enumerate(samples):
            (tmp_path / "samples" / f"{number:03}").write_bytes(sample)
        program = f"""
            from tests.fuzzing.child import fuzz
            from tests.fuzzing.parsers import *

            fuzz({parser}, {seed}, {cases})
        """
        process = python.start(program, AUTOFLOW_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1, **variables)
        printed, complaints = process.communicate()
        assert process.returncode == 0, f"{tmp_path / 'latest'}: status {process.returncode}\n{complaints}"
        counts, faults = json.loads(printed)
        assert not faults, "\n".join(faults.values())
        return counts

    return start


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_clearly_refused(fuzz, tmp_path, name):
    seed, cases = secrets.randbits(32) if LONG_RUN else 0, PARSERS[name].cases * (LONG_RUN or 1)
    own_cache = {"AUTOFLOW_CACHE_DIR": tmp_path / "kernels"} if name == "cache_entry" else {}
    counts = fuzz(f"PARSERS[{name!r}]", globals()[f"{name}_samples"](), seed, cases, **own_cache)
    print(f"{name}, seed {seed}: {counts}")
    assert counts["refused"] and counts["accepted"]


@pytest.mark.parametrize(
    ("read", "report"),
    [
        ("np.empty(1 << 31, 'u1')", "MemoryError"),
        ("{}[data]", "KeyError"),
        ("__import__('signal').raise_signal(11)", "status -11"),
        ("all(iter(lambda: True, False))", f"status -{signal.SIGPROF}"),
    ],
)
def test_the_fuzzer_notices(fuzz, read, report):
    with pytest.raises(AssertionError, match=report):
        fuzz(f"Parser(lambda data: {read}, [mutations.raw], 1, seconds=0.5)", [b"sample"], 0, 1)
