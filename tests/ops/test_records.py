"""Every op's record, through every generic test. PyTorch is the oracle."""

import importlib
from pathlib import Path

import pytest

import autoflow as af
from tests.ops.harness import assert_same, derivatives, expected, in_session, leaves, strided_leaves

RECORDS = [
    record
    for path in sorted(Path(__file__).with_name("records").glob("*.py"))
    for record in importlib.import_module(f"tests.ops.records.{path.stem}").RECORDS
]


def each(condition=lambda record: True):
    return pytest.mark.parametrize("record", list(filter(condition, RECORDS)), ids=lambda record: record.name)


@each()
def test_values_and_gradient_match_pytorch(record):
    arrays, order = record.arrays(), min(record.order, 1)
    got = derivatives(af, record, leaves(af, record, arrays), order)
    assert_same(got, expected(record, arrays, order), record.tolerance)


@each()
def test_float64_matches_pytorch_to_second_order(record):
    arrays = record.arrays("float64")
    got = derivatives(af, record, leaves(af, record, arrays), record.order)
    assert_same(got, expected(record, arrays, record.order), record.tolerance)


@each()
def test_strides_do_not_matter(record):
    arrays, order = record.arrays(), min(record.order, 1)
    got = derivatives(af, record, strided_leaves(record, arrays), order)
    assert_same(got, expected(record, arrays, order), record.tolerance)


@each(lambda record: record.batched and record.inputs)
def test_an_empty_batch_matches_pytorch(record):
    arrays, order = [a[:0] if record.is_batch(a) else a for a in record.arrays()], min(record.order, 1)
    got = derivatives(af, record, leaves(af, record, arrays), order)
    assert_same(got, expected(record, arrays, order), record.tolerance)


@each()
def test_jit_matches_pytorch(record):
    arrays, order = record.arrays(), min(record.order, 1)
    compiled = af.jit(lambda *tensors: derivatives(af, record, tensors, order))
    for _ in range(2):  # interpreted, and then as a plan
        assert_same(compiled(*leaves(af, record, arrays)), expected(record, arrays, order), record.tolerance)


@each(lambda record: record.symbolic)
def test_a_session_matches_pytorch(record):
    arrays, order = record.arrays(), min(record.order, 1)
    assert_same(in_session(record, arrays, order), expected(record, arrays, order), record.tolerance)


@each(lambda record: record.errors)
def test_bad_input_is_refused(record):
    for error, call in record.errors:
        with pytest.raises(error, match=r"^\w+: "):
            call(af, *leaves(af, record, record.arrays()))
