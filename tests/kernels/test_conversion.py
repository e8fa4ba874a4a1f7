"""Conversions between dtypes, and the 16-bit floats bit for bit."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import autoflow as af

HALVES = [np.float16, ml_dtypes.bfloat16]
OTHERS = ["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def converted(array, dtype):
    return af.tensor(array).to(getattr(af, np.dtype(dtype).name)).numpy()


def every_value(half):
    return np.arange(1 << 16, dtype="u2").view(half)


def assert_identical(got, wanted):
    """The same bits, except that any NaN will do for another."""
    bits, numbers = f"u{wanted.itemsize}", ~np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(got), ~numbers)
    np.testing.assert_array_equal(got.view(bits)[numbers], wanted.view(bits)[numbers])


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("half", HALVES)
def test_every_half_widens_exactly(half, wide):
    assert_identical(converted(every_value(half), wide), every_value(half).astype(wide))


@pytest.mark.parametrize("half", HALVES)
def test_narrowing_is_right_on_both_sides_of_every_rounding_boundary(half):
    """A boundary lies where float32's 12 lowest bits are zero, whether the result is normal or not."""
    words = (np.arange(1 << 20, dtype="u4")[:, None] << 12) | np.array([0, 1, 0xFFF], "u4")
    assert_identical(converted(words.view("f4"), half), words.view("f4").astype(half))


@pytest.mark.parametrize("half", HALVES)
def test_a_fused_chain_rounds_after_every_op(either_way, half):
    x = every_value(half)
    y = np.random.default_rng(0).permutation(x)
    either_way(
        lambda: assert_identical(((af.tensor(x) * af.tensor(y) + af.tensor(x)) / af.tensor(y)).numpy(), (x * y + x) / y)
    )


@pytest.mark.parametrize("source", OTHERS)
def test_conversions_match_numpy(source):
    fractions = [0.0, -0.0, 0.4, -0.9, 1.5, 2.5, 100.7, 127.9]
    whole = [
        sign * (2**bits + step)
        for sign, bits, step in itertools.product((1, -1), (0, 7, 8, 15, 24, 31, 53), (-1, 0, 1))
    ]
    values = np.array(fractions if source.startswith("float") else whole).astype(source)
    for target in [*OTHERS, "float16"]:
        np.testing.assert_array_equal(converted(values, target), values.astype(target), strict=True)


@pytest.mark.parametrize("target", ["int32", "int64"])
def test_floats_that_no_integer_holds_become_the_lowest(target):
    assert set(converted(np.array([np.nan, np.inf, -np.inf, 1e30], "f4"), target)) == {np.iinfo(target).min}
