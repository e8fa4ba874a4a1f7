"""Products and convolutions at the edges of tiles and blocks. Whole numbers make NumPy's answer exact."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import autoflow as af
from autoflow.nn import functional
from tests.programs.guards import guarded

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def whole(dtype, *shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def layouts(matrix):
    yield af.tensor(matrix)
    yield af.tensor(matrix.T).T
    yield af.tensor(np.stack([matrix, np.full_like(matrix, np.nan)], -1))[..., 0]


def test_every_ragged_edge_of_a_tile(dtype):
    with guarded():
        for rows, columns in [*((13, n) for n in range(1, 131)), *itertools.product(range(1, 18), (8, 48, 64))]:
            x, weight, bias = whole(dtype, rows, 19), whole(dtype, columns, 19), whole(dtype, columns)
            assert functional.linear(*map(af.tensor, (x, weight, bias))).tolist() == (x @ weight.T + bias).tolist()


@pytest.mark.parametrize("columns", [2, 7, 8, 15, 16, 20, 32, 41, 63, 64])
def test_a_narrow_right_operand_is_read_in_place_and_no_further(dtype, columns):
    with guarded():
        for rows, depth in itertools.product((5, 11, 23), (3, 700)):
            a, b = whole(dtype, rows, depth), whole(dtype, depth, columns)
            for left in layouts(a):
                np.testing.assert_array_equal((left @ af.tensor(b)).tolist(), a @ b)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (2, 2, 2),
        (5, 0, 7),
        (1, 700, 333),
        (333, 700, 1),
        (37, 385, 70),
        (9, 8193, 11),
        (1931, 17, 33),
        (7, 33, 1931),
        (300, 520, 290),
        (259, 257, 512),
        (203, 331, 701),
    ],
)
def test_every_layout_across_blocks(dtype, rows, depth, columns):
    a, b = whole(dtype, rows, depth), whole(dtype, depth, columns)
    with guarded():
        for left, right in itertools.product(layouts(a), layouts(b)):
            np.testing.assert_array_equal((left @ right).tolist(), a @ b)


@pytest.mark.parametrize(("left", "right"), [((3, 1), (1, 4)), ((5,), ()), ((), (5,)), ((2, 3), (2, 3))])
def test_batches_broadcast(dtype, left, right):
    a, b = whole(dtype, *left, 9, 1100), whole(dtype, *right, 1100, 21)
    with guarded():
        np.testing.assert_array_equal((af.tensor(a) @ af.tensor(b)).tolist(), a @ b)


def test_a_nan_spoils_only_its_own_row_or_column(dtype):
    a, b = np.ones((7, 5), dtype), np.ones((5, 11), dtype)
    a[6, 4], b[0, 10] = np.nan, np.inf
    np.testing.assert_array_equal((af.tensor(a) @ af.tensor(b)).numpy(), (a[:, :, None] * b).sum(1))


def windows(x, taps, stride, padding, dilation, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2], constant_values=fill)
    spans = sliding_window_view(padded, [(taps - 1) * dilation + 1] * 2, (2, 3))
    return spans[:, :, ::stride, ::stride, ::dilation, ::dilation]


@pytest.mark.parametrize("geometry", [(1, 0, 1), (1, 3, 1), (2, 1, 1), (3, 4, 2), (2, 0, 2)])
@pytest.mark.parametrize(("inputs", "outputs", "taps"), [(1, 5, 3), (19, 70, 2), (50, 17, 3), (16, 81, 3), (8, 16, 1)])
def test_a_convolution_and_its_two_transposes(dtype, inputs, outputs, taps, geometry):
    """A convolution is linear in each operand, so its gradient along any direction is a convolution too."""

    def convolved(x, weight):
        return np.einsum("nchwij,ocij->nohw", windows(x, taps, *geometry), weight, optimize=True)

    x, weight = whole(dtype, 3, inputs, 21, 20), whole(dtype, outputs, inputs, taps, taps)
    y = convolved(x, weight)
    seed, dx, dweight = (whole("float64", 1, *array.shape)[0] for array in (y, x, weight))
    with guarded():
        operands = [af.tensor(array, requires_grad=True) for array in (x, weight)]
        result = functional.conv2d(*operands, None, *geometry)
        slopes = [slope.tolist() for slope in af.autograd.grad(result, operands, af.tensor(seed))]
        assert result.tolist() == y.tolist()
    assert np.vdot(slopes[0], dx) == np.vdot(seed, convolved(dx, weight))
    assert np.vdot(slopes[1], dweight) == np.vdot(seed, convolved(x, dweight))


@pytest.mark.parametrize("channels", [1, 3, 16, 21])
def test_max_pooling_and_its_gradient(dtype, channels):
    x = np.random.default_rng(0).permutation(2 * channels * 63).astype(dtype).reshape(2, channels, 7, 9)
    y = windows(x, 3, 2, 1, 1, -np.inf).max((4, 5))
    with guarded():
        images = af.tensor(x, requires_grad=True)
        result = functional.max_pool2d(images, 3, 2, 1)
        result.sum().backward()
        assert result.tolist() == y.tolist()
        assert images.grad.tolist() == np.bincount(y.ravel().astype(int), minlength=x.size)[x.astype(int)].tolist()
