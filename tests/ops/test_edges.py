"""Extreme values, and the places where autoflow differs from PyTorch on purpose."""

import math

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same

INF, NAN = math.inf, math.nan
_SIZES = [0.0, 1e-30, 1e-6, 0.04, 0.4, 0.5, 0.9, 0.999999, 1.0, 1.000001, 2.0, 8.0, 21.0, 89.2, 1000.0, 1e10, 1e30, INF]
EDGES = [*_SIZES, *(-size for size in _SIZES), NAN]


def _assert_relatively_close(call, dtype, *values):
    """Within a few roundings of PyTorch's result in double precision, element by element."""
    arrays = [np.array(each, dtype) for each in values]
    got = call(af, *map(af.tensor, arrays)).numpy()
    with np.errstate(over="ignore"):
        wanted = call(torch, *(torch.tensor(array).double() for array in arrays)).numpy().astype(dtype)
    np.testing.assert_allclose(got, wanted, 12 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name",
    [
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "log2",
        "log10",
        "exp2",
        "frac",
        "lgamma",
    ],
)
def test_functions_are_accurate_over_their_whole_range(name, dtype):
    _assert_relatively_close(lambda T, x: getattr(T, name)(x), dtype, EDGES)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["atan2", "hypot", "copysign", "xlogy", "fmax"])
def test_functions_of_two_operands_are_accurate_over_their_whole_range(name, dtype):
    _assert_relatively_close(lambda T, a, b: getattr(T, name)(a[:, None], b), dtype, EDGES, EDGES)


def test_erfinv_inverts_erf_in_the_middle_and_in_the_tails():
    _assert_relatively_close(lambda T, x: T.erfinv(x), "float32", EDGES)
    tails = 1 - af.logspace(-15, -1, 30, dtype=af.float64)
    np.testing.assert_allclose(tails.erfinv().erfc().numpy(), (1 - tails).numpy(), 1e-13)


@pytest.mark.parametrize("name", ["logaddexp", "nextafter"])
def test_infinities_and_zeros_meet_as_in_pytorch(name):
    values = [0.0, -0.0, 1.0, -1.0, INF, -INF, NAN]
    ours, theirs = (getattr(T, name)(T.tensor(values)[:, None], T.tensor(values)).numpy() for T in (af, torch))
    np.testing.assert_allclose(ours, theirs, 1e-6 if name == "logaddexp" else 0)


def test_logarithms_of_powers_are_exact():
    assert af.arange(-100, 100).exp2().log2().tolist() == list(range(-100, 100))
    assert (10 ** af.arange(11)).log10().tolist() == list(range(11))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_with_nan_largest_and_zeros_equal(dtype, descending):
    values = np.array([0.0, NAN, -0.0, INF, -NAN, -INF, 0.0, -1e-42, 1e-42, -2.0] * 3, dtype)
    assert_same(*(T.tensor(values).sort(stable=True, descending=descending) for T in (af, torch)))


def test_order_statistics_report_nan():
    x = af.tensor([1.0, NAN, 3.0, 2.0, 0.0])
    assert x.median().isnan() and x.quantile(0.1).isnan() and x.cummax(0).values[1:].isnan().all()


def test_long_running_sums_do_not_drift():
    tenths = af.full((2_000_000, 2), 0.1)
    for totals in (tenths.cumsum(0)[-1, 0], tenths[:, 0].cumsum(0)[-1]):
        assert totals.item() == pytest.approx(200_000, rel=1e-7)


def test_a_norm_neither_drifts_nor_overflows():
    assert af.full((10_000_000,), 0.1).norm().item() == pytest.approx(math.sqrt(1e5), rel=1e-7)
    assert af.full((4,), 1e20).norm().item() == pytest.approx(2e20, rel=1e-7)
    assert af.full((8,), 1e-20).norm(3).item() == pytest.approx(2e-20, rel=1e-7, abs=0)


@pytest.mark.parametrize("order", [0.5, 1, 2, 3, INF])
def test_the_gradient_of_a_norm_at_zero_is_zero(order):
    x = af.zeros(3, requires_grad=True)
    x.norm(order).backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_close_points_far_from_the_origin_keep_their_distance():
    points = af.tensor([[1000.0, 1000.0], [1000.0, 1000.125]] * 20)
    assert af.cdist(points, points)[:2, :2].tolist() == [[0, 0.125], [0.125, 0]]


@pytest.mark.parametrize(
    "total", [lambda x: x.logsumexp(0), lambda x: af.logaddexp(x[0], x[1]), lambda x: x.logcumsumexp(0)[-1]]
)
def test_the_gradient_of_a_sum_of_nothing_but_minus_infinity_is_zero(total):
    x = af.full((2,), -INF, requires_grad=True)
    total(x).backward()
    assert x.grad.tolist() == [0, 0]


def test_a_product_with_zeros_is_right_to_third_order():
    x = af.tensor([0.0, 0.0, 0.0, 5.0], requires_grad=True)
    derivative = x.cumprod(0)[-1]
    for position in range(3):
        derivative = af.autograd.grad(derivative, x, create_graph=True)[0][position]
    assert derivative.item() == 5


@pytest.mark.parametrize(
    "write",
    [
        lambda y, i, v: y.index_put_((i,), v),
        lambda y, i, v: y.scatter_(0, i, v),
        lambda y, i, v: y.index_copy_(0, i, v),
    ],
)
def test_the_last_write_wins_forward_and_backward(write):
    values = af.tensor([1.0, 2.0], requires_grad=True)
    y = write(af.zeros(2), af.tensor([0, 0]), values)
    y.sum().backward()
    assert (y.tolist(), values.grad.tolist()) == ([2, 0], [0, 1])


def test_an_overlapping_write_reads_its_source_first():
    shifted, scattered = af.arange(4.0), af.arange(4.0)
    shifted[1:] = shifted[:-1]
    scattered.scatter_(0, af.tensor([1, 2, 3]), scattered)
    assert shifted.tolist() == scattered.tolist() == [0, 0, 1, 2]


def test_a_bad_index_writes_nothing():
    x = af.zeros(3)
    with pytest.raises(RuntimeError, match="scatter_: the index 3"):
        x.scatter_(0, af.tensor([0, 3]), 1.0)
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("pick", [lambda x, i: x[i], lambda x, i: x.gather(0, af.from_numpy(i))])
def test_editing_a_numpy_index_after_forward_does_not_change_the_gradient(pick):
    x, index = af.zeros(3, requires_grad=True), np.array([0, 1])
    y = pick(x, index)
    index += 1
    y.sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_a_number_is_compared_without_wrapping():
    assert af.tensor(1, dtype=af.uint8) < 256


def test_the_lowest_integer_over_minus_one_wraps():
    lowest = af.tensor([-(2**63)])
    assert ((lowest // -1).item(), (lowest % -1).item()) == (-(2**63), 0)


def test_any_array_can_be_copied():
    values = np.arange(4, dtype=np.float32)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1)
    for array in (values[::-1], values.astype(">f4"), unaligned):
        assert af.tensor(array).tolist() == af.as_tensor(array).tolist() == array.tolist()


def test_separated_indices_are_placed_as_in_pytorch():
    assert af.zeros(2, 3, 4)[0, :, [1, 2]].shape == (3, 2)


def test_windows_and_strided_views_share_memory():
    x = af.arange(6.0)
    windows, strided = x.unfold(0, 2, 2), x[2:].as_strided((2,), (3,))
    windows[:, 1] = -1
    assert (x.tolist(), strided.tolist()) == ([0, -1, 2, -1, 4, -1], [2, -1])


def test_a_tensor_with_views_cannot_change_its_shape_in_place():
    base = af.ones(2, 2, requires_grad=True) * 2
    row = base[0]
    with pytest.raises(RuntimeError, match="t_: "):
        base.t_()
    assert row.unsqueeze_(0).shape == (1, 2)


def test_a_failed_factorisation_raises_its_own_error_and_stops_later_writes(either_way):
    count, matrix = af.zeros(()), af.eye(2)

    def step():
        af.linalg.cholesky(matrix)
        count.add_(1)

    either_way(step)
    before = count.item()
    matrix.neg_()
    with pytest.raises(af.linalg.LinAlgError, match="cholesky: .*not positive definite"):
        either_way(step)
    assert count.item() == before > 0
