"""The error of the elementary functions, in units in the last place, against wider arithmetic."""

import itertools
import math

import numpy as np
import pytest

import autoflow as af

MOST_ULP = 4
REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sqrt")},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": np.vectorize(math.erf, [np.longdouble]),
    "erfc": np.vectorize(math.erfc, [np.longdouble]),
}

pytestmark = [
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def landmarks(dtype):
    """The ends of the format, and where formulas overflow, underflow or change, with their neighbours."""
    info = np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.tiny, info.eps, info.max], dtype)
    places = np.array([*ends, *np.log(ends), 0, 0.5, 0.5**0.5, 1, 2, 3, 20, 80, 1e6, np.inf, np.nan], dtype)
    near = np.concatenate([places, np.nextafter(places, np.inf), np.nextafter(places, -np.inf)])
    return np.concatenate([near, -near])


def everywhere(dtype, count=20_000):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    spans = [rng.uniform(-limit, limit, count) for limit in (1, 4, 12, 110, 750, 1e6)]
    quarter_turns = rng.integers(1, 700_000, count) * (np.pi / 2)
    return np.concatenate([any_bits, *spans, quarter_turns, landmarks(dtype)]).astype(dtype)


def assert_accurate(got, exact, *inputs):
    rounded = exact.astype(got.dtype)
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    errors = np.where(same, 0, abs(got - exact) / np.spacing(np.nextafter(abs(rounded), 0)))
    worst = np.argmax(errors)
    assert errors[worst] <= MOST_ULP, f"{got[worst]} for {exact[worst]} at {[x[worst] for x in inputs]}"
    zeros = exact == 0
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize("name", REFERENCES)
def test_a_function_is_accurate_over_the_whole_range(name, dtype):
    x = everywhere(dtype)
    assert_accurate(getattr(af, name)(af.tensor(x)).numpy(), REFERENCES[name](x.astype(np.longdouble)), x)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_function_is_exact_at_zero_and_the_infinities(name, dtype):
    x = np.array([0, np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(getattr(af, name)(af.tensor(x)).numpy(), REFERENCES[name](x))


def test_powers_are_accurate_for_every_sign_and_extreme(dtype):
    rng = np.random.default_rng(0)
    pairs = [
        list(itertools.product(landmarks(dtype), repeat=2)),
        rng.uniform([0, -40], [30, 40], (20_000, 2)),
        rng.uniform([0.999, -9e4], [1.001, 9e4], (20_000, 2)),
        np.stack([rng.uniform(-9, 9, 20_000), rng.integers(-40, 40, 20_000)], 1),
    ]
    base, exponent = np.concatenate(pairs).astype(dtype).T
    got = af.pow(af.tensor(base), af.tensor(exponent)).numpy()
    assert_accurate(got, np.power(base.astype(np.longdouble), exponent), base, exponent)


def test_gelu_is_accurate_far_into_its_tail(dtype):
    """An error of one unit in x moves the result by x**2 of them, in the reference as well."""
    x = np.random.default_rng(0).uniform(-12 if dtype == "float32" else -36, 8, 20_000).astype(dtype)
    exact = x * REFERENCES["erfc"](x.astype("f8") * -math.sqrt(0.5)) / 2
    errors = abs(af.nn.functional.gelu(af.tensor(x)).numpy() / exact - 1) / np.finfo(dtype).eps
    assert (errors <= 8 + 2 * x * x).all()
