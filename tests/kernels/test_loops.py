"""Loops and totals at the edges of vectors and blocks."""

import functools
import itertools

import numpy as np
import pytest

import autoflow as af
from autoflow.kernels import target
from tests.programs.guards import guarded

SHAPES = [*((3, columns) for columns in (*range(2, 19), 63, 64, 65, 8192, 8193)), (129, 3), (1100, 70), (130, 1030)]


def whole(dtype, *shape):
    return np.random.default_rng(shape).integers(1, 9, shape).astype(dtype)


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32", "float64"])
def test_a_write_of_any_length_touches_nothing_else(dtype, step):
    for length in range(70):
        ours, wanted = whole(dtype, 250), whole(dtype, 250)
        for array in (af.from_numpy(ours), wanted):
            array[5 : 5 + length * step : step] *= 2
        np.testing.assert_array_equal(ours, wanted)


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_row_and_column_totals_fused_with_their_users(either_way, dtype):
    for shape in SHAPES:
        array = whole(dtype, *shape)
        shifted = array - array.max(1, keepdims=True) - 1
        wanted = [shifted.sum(0), shifted.max(0), (shifted + shifted.sum(1, keepdims=True)).min(1), shifted.sum()]

        def compare(array=array, wanted=wanted):
            x = af.tensor(array)
            x = x - x.amax(1, True) - 1
            totals = [x.sum(0), x.amax(0), (x + x.sum(1, True)).amin(1), x.sum()]
            del x
            assert [total.tolist() for total in totals] == [total.tolist() for total in wanted]

        with guarded():
            either_way(compare)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_nan_anywhere_reaches_its_extreme(axis):
    for place in itertools.product((0, 4), (0, 7, 16, 69)):
        array = np.zeros((5, 70), "f4")
        array[place] = np.nan
        np.testing.assert_array_equal(af.tensor(array).amax(axis).numpy(), array.max(axis))


@pytest.mark.parametrize(
    ("shape", "axis"), [((4_000_000,), 0), ((2_000_000, 2), 0), ((2, 2_000_000), 1), ((200_000, 20), 0)]
)
def test_long_sums_do_not_drift(shape, axis):
    np.testing.assert_allclose(af.full(shape, 0.1).sum(axis).numpy(), shape[axis] / 10, 1e-5)


@pytest.mark.skipif(not target.IS_X86, reason="other processors are as quick on denormals")
@pytest.mark.parametrize("optimizer", [af.optim.Adam, af.optim.RMSprop, functools.partial(af.optim.SGD, momentum=0.5)])
def test_updates_flush_denormals_and_nothing_else_does(either_way, optimizer):
    @either_way
    def _():
        weight = af.ones(50_000, requires_grad=True)
        weight.grad = af.full((50_000,), 1e-20) * 1e-20
        updater = optimizer([weight])
        updater.step()
        after = weight.grad * 2
        state = [value for name, value in updater.state[weight].items() if name != "step"]
        assert state and not any(value.any() for value in state)
        assert after.all() and np.float32(1e-20) * np.float32(1e-20) > 0


def test_an_update_reads_float16_denormals():
    weight = af.zeros(9, dtype=af.float16, requires_grad=True)
    weight.grad = af.full_like(weight, 2.0**-20)
    af.optim.SGD([weight], lr=4).step()
    assert weight.tolist() == [-(2.0**-18)] * 9


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1e4, 1), (1e6, 0), (0, 1e18)])
def test_batch_statistics_survive_a_large_mean(centre, spread):
    x = np.random.default_rng(0).normal(centre, spread, (3000, 6)).astype("f4")
    mean, variance = af.zeros(6), af.ones(6)
    af.nn.functional.batch_norm(af.tensor(x), mean, variance, training=True, momentum=1.0)
    np.testing.assert_allclose(variance.numpy(), x.var(0, "f8", ddof=1), 1e-6)
    np.testing.assert_allclose(mean.numpy(), x.mean(0, "f8"), 1e-6, 1e-6 * spread)
