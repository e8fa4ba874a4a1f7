"""The dtype of every kind of result, against PyTorch's."""

import itertools
import operator

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
NUMBERS = [True, 3, 2.5]


def _name(dtype):
    return str(dtype).partition(".")[2]


def _operand(T, kind):
    return kind if kind in NUMBERS else T.full(kind[1], 3, dtype=getattr(T, kind[0]))


KINDS = [*itertools.product(NAMES, [(), (2,)]), *NUMBERS]
PAIRS = [pair for pair in itertools.product(KINDS, KINDS) if not all(kind in NUMBERS for kind in pair)]


def _mismatches(function, cases):
    """The cases that PyTorch accepts, and to which autoflow gives another dtype. A Graph compiles nothing."""
    graph, found = af.Graph(), []
    placeholders = {
        kind: graph.placeholder(f"x{i}", getattr(af, kind[0]), kind[1]) for i, kind in enumerate(KINDS[: -len(NUMBERS)])
    }
    for case in cases:
        try:
            expected = function(torch, *(_operand(torch, kind) for kind in case)).dtype
        except (RuntimeError, TypeError):
            continue
        got = function(af, *(placeholders.get(kind, kind) for kind in case)).dtype
        if _name(got) != _name(expected):
            found.append((case, _name(got), _name(expected)))
    return found


def test_promote_types_and_result_type():
    for a, b in itertools.product(NAMES, NAMES):
        ours, theirs = (T.promote_types(getattr(T, a), getattr(T, b)) for T in (af, torch))
        assert _name(ours) == _name(theirs)
    for pair in PAIRS:
        ours, theirs = (T.result_type(*(_operand(T, kind) for kind in pair)) for T in (af, torch))
        assert _name(ours) == _name(theirs), pair


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "lshift", "lt"])
def test_operators(name):
    assert _mismatches(lambda T, a, b: getattr(operator, name)(a, b), PAIRS) == []


@pytest.mark.parametrize("name", ["maximum", "atan2", "fmax", "xlogy", "copysign", "logical_or"])
def test_functions_of_two_operands(name):
    assert _mismatches(lambda T, a, b: getattr(T, name)(a, b), PAIRS) == []


def test_selecting_and_joining():
    vectors = [(name, (2,)) for name in NAMES]
    assert _mismatches(lambda T, c, a, b: T.where(c, a, b), [(("bool", (2,)), *pair) for pair in PAIRS]) == []
    assert _mismatches(lambda T, a, b: T.cat([a, b]), itertools.product(vectors, vectors)) == []


@pytest.mark.parametrize(
    "name", ["exp", "asin", "log2", "digamma", "sinc", "deg2rad", "abs", "floor", "sign", "sum", "prod", "amax", "any"]
)
def test_functions_of_one_operand(name):
    cases = [((dtype, (2,)),) for dtype in NAMES if (name, dtype) != ("any", "uint8")]  # PyTorch keeps uint8 there
    assert _mismatches(lambda T, x: getattr(T, name)(x), cases) == []


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logsumexp", "flip", "argsort", "diag", "count_nonzero"])
def test_functions_along_a_dimension(name):
    assert _mismatches(lambda T, x: getattr(x, name)(0), [((dtype, (2,)),) for dtype in NAMES]) == []


@pytest.mark.parametrize("name", ["bool", "uint8", "int32", "float16", "bfloat16"])
def test_moving_and_ordering_keep_the_values_of_narrow_dtypes(name):
    def results(T):
        x, index = T.tensor([[3, 0, 200], [1, 7, 0]]).to(getattr(T, name)), T.tensor([[2, 2], [0, 1]])
        moved = [x.gather(1, index), x.scatter(1, index[:, 1:], 1), x.scatter_add(1, index, x), x.flip(1), x.triu()]
        ordered = [*x.sort(stable=True, descending=True), x.cumsum(0), x.cummax(1).values, x.unique()]
        return [(_name(result.dtype), result.tolist()) for result in moved + ordered]

    assert results(af) == results(torch)


@pytest.mark.parametrize(
    "data",
    [
        lambda T: [],
        lambda T: [[True, 2], [3, 4]],
        lambda T: [[1, 2], [3, 4.5]],
        lambda T: [T.tensor(1.0), 2.5],
        lambda T: [np.float32(1), 2],
        lambda T: [1.5, np.float64(2)],
        lambda T: [np.zeros(2, np.int32), np.ones(2, np.float16)],
        lambda T: range(3),
    ],
)
def test_mixed_data(data):
    assert_same(*(T.tensor(data(T)) for T in (af, torch)))
