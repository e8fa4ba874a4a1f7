"""Each parser: how its files are damaged, and a function that reads one and uses the result.

That function returns whether the file was accepted. Only the parser's documented error counts as a refusal.
"""

import argparse
import functools
import io
import json
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import autoflow as af
from autoflow.core.arrays import peek
from autoflow.core.sizes import known
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow import schema
from autoflow.kernels import cache
from tests.fuzzing import mutations
from tests.programs.guards import guarded

MOST_ELEMENTS = 100_000
"""Larger results are sound but slow to use."""


class Parser(NamedTuple):
    read: Callable[[bytes], bool]
    mutations: list
    cases: int
    """How many the suite tries."""
    spare_bytes: int = 256 << 20
    seconds: float = 30
    """Of processor time for one file, with the compiling of any kernels that it needs."""


def refusing(kind, pattern):
    def decorate(read):
        @functools.wraps(read)
        def attempt(data):
            try:
                read(data)
            except kind as error:
                if type(error) is not kind or not re.match(pattern, str(error)):
                    raise
                assert len(str(error)) < 2000, "the message is too long to read"
                return False
            return True

        return attempt

    return decorate


def use(value):
    """Read every element of every tensor and array in a value, which may contain itself."""
    waiting, seen = [value], {}
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, af.Tensor):
            assert peek(part).shape == part.shape
            if math.prod(filter(None, part.shape)) < MOST_ELEMENTS:
                part.tolist()
        elif isinstance(part, np.ndarray):
            part.tobytes()
        elif isinstance(part, dict | argparse.Namespace):
            waiting += (part if isinstance(part, dict) else vars(part)).items()
        elif isinstance(part, list | tuple | set):
            waiting += part


def stored(data, name="input"):
    Path(name).write_bytes(data)
    return name


@refusing(ValueError, "load: .* (is|has|holds) ")
def checkpoint(data):
    """A real file refuses a wild seek in another way than one in memory."""
    use(af.load(stored(data) if len(data) % 2 else io.BytesIO(data)))


@refusing(ValueError, "import_graph_def: ")
def graph_def(data):
    graph = af.Graph()
    try:
        graph.import_graph_def(data, trainable=len(data) % 4 == 0)
    except ValueError:
        assert not list(graph.operations())
        raise
    run(graph)


def run(graph):
    """A graph that was accepted runs, or raises for its values. Kernels check no bounds, so guards watch them."""
    outputs = [operation.output(i) for operation in graph.operations() for i in range(operation.num_outputs)]
    shapes = {x.name: [size if known(size) else 2 for size in x.shape] if ranked(x._spec) else [] for x in outputs}
    if not outputs or any(math.prod(filter(None, shape)) > MOST_ELEMENTS for shape in shapes.values()):
        return
    with guarded(), af.Session(graph) as session:
        runner = session.runner().fetch(outputs[-1])
        for x in outputs:
            if x.op.type == "Placeholder" and x.dtype is not af.string:
                runner.feed(x, af.ones(shapes[x.name], dtype=x.dtype))
        try:
            use(runner.run())
        except (ValueError, TypeError, RuntimeError, IndexError, ZeroDivisionError) as error:
            if not re.search(r"^run: |operation '", " ".join([str(error), *getattr(error, "__notes__", ())])):
                raise AssertionError("the error does not say where in the graph it arose") from error


def _described(data):
    """A sample of a format without a header is a line of JSON for the arguments, and then the bytes."""
    line, _, body = data.partition(b"\n")
    return json.loads(line), body


def other_bytes(random, data):
    line, _, body = data.partition(b"\n")
    return line + b"\n" + mutations.raw(random, body)


def other_shape(random, data):
    (*names, shape), body = _described(data)
    shape = mutations.rearranged(random, shape, [mutations.number(random)])
    return json.dumps([*names, shape]).encode() + b"\n" + body * random.choice([1, 1, 0])


@refusing(ValueError, "from_bytes: ")
def tensor_bytes(data):
    (dtype, shape), body = _described(data)
    use(af.from_bytes(body, getattr(af, dtype), shape))


@refusing(ValueError, "(Blob|TensorDesc): ")
def blob(data):
    (precision, layout, dims), body = _described(data)
    desc = af.TensorDesc(af.Precision[precision], dims, af.Layout[layout])
    use([af.Blob(desc, body).tensor(), af.Blob.wrap(desc, bytearray(body)).tensor()])


@refusing(ValueError, "cannot read ")
def idx(data):
    sys.path[0] = str(Path(__file__).parents[2] / "examples")
    import fashion_data

    assert fashion_data.read_idx(Path(), stored(data), (3, 2)).shape[1:] == (3, 2)


CACHE_KEY, CACHED_CODE = "0" * 32, bytes(range(200))


def cache_entry(data):
    cache.folder().mkdir(exist_ok=True)
    path = Path(stored(data, cache.folder() / f"{CACHE_KEY}.o"))
    path.chmod(0o600)
    code = cache.read(CACHE_KEY)
    path.unlink()
    assert code in (None, CACHED_CODE)
    return code is not None


@refusing(RuntimeError, "einsum: ")
def equation(data):
    """Each term gets an operand that fits it if any can, so that the grammar decides. NumPy gives the values."""
    text = data.decode(errors="replace")
    terms = text.replace(" ", "").partition("->")[0].split(",")[:6]
    shapes = [(2,) * min(len(term.replace("...", ".")), 6) for term in terms]
    operands = [np.arange(math.prod(shape), dtype="f8").reshape(shape) % 5 for shape in shapes]
    got = af.einsum(text, *map(af.tensor, operands))
    if "..." in text and "->" in text and "..." not in text.partition("->")[2]:  # PyTorch sums what NumPy refuses
        expected = np.einsum(text.replace(" ", "") + "...", *operands).sum(-1)
    else:
        expected = np.einsum(text.replace(" ", ""), *operands)
    np.testing.assert_allclose(got, expected, strict=True)


_GRAPH_DEF = [mutations.raw, *[mutations.graph_def_field] * 4, *[mutations.graph_def_constant] * 2]
PARSERS = {
    "safetensors": Parser(checkpoint, [mutations.raw, *[mutations.safetensors_header] * 3], 1000),
    "pytorch": Parser(checkpoint, [mutations.raw, mutations.zipped_again, *[mutations.zipped_pickle] * 4], 1000),
    "graph_def": Parser(graph_def, _GRAPH_DEF, 300, 3 * schema.MOST_IMPLIED_BYTES),
    "tensor_bytes": Parser(tensor_bytes, [other_bytes, other_shape], 1000),
    "blob": Parser(blob, [other_bytes, other_shape], 500),
    "idx": Parser(idx, [mutations.raw, mutations.gzipped], 1000),
    "cache_entry": Parser(cache_entry, [mutations.raw], 300),
    "equation": Parser(equation, [mutations.text], 300),
}
