"""`detect_anomaly` names the op and the line behind a NaN."""

import pytest

import autoflow as af
from autoflow.autograd import detect_anomaly, is_anomaly_enabled, set_detect_anomaly


def test_a_nan_in_the_forward_pass_names_its_op_and_line(either_way):
    @either_way
    def _():
        with detect_anomaly(), pytest.raises(RuntimeError, match=r"^log: .*test_anomaly.py, line \d+: .*log\(\) \+ 1"):
            af.tensor([1.0, -1.0]).log() + 1


def test_a_nan_in_a_gradient_names_the_line_of_the_forward_op(either_way):
    @either_way
    def _():
        x = af.zeros(2, requires_grad=True)
        with detect_anomaly():
            roots = x.sqrt()
            with pytest.raises(RuntimeError, match=r"^sqrt: its gradient .*line \d+: roots = "):
                (roots * 0).sum().backward()


def test_writes_functions_and_vmap_are_checked():
    class Faulty(af.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: g * af.nan)

    x = af.ones(2, requires_grad=True)
    with detect_anomaly():
        with pytest.raises(RuntimeError, match=r"^true_divide: .*div_\(0\)"):
            af.zeros(2).div_(0)
        with pytest.raises(RuntimeError, match=r"^(true_divide|update): "):
            af.zeros(2).true_divide_(0)
        with pytest.raises(RuntimeError, match=r"^Faulty: .*Faulty.apply"):
            Faulty.apply(x).sum().backward()
        with pytest.raises(RuntimeError, match=r"^sqrt: its gradient"):
            af.func.vmap(af.func.grad(lambda x: x.sqrt() * 0))(af.zeros(2))


def test_nans_that_are_given_or_that_a_rule_discards_pass():
    base, exponent = af.tensor([0.0, 2.0], requires_grad=True), af.tensor([2.0, 3.0], requires_grad=True)
    with detect_anomaly():
        assert (af.tensor([af.nan]) + 1).isnan().item()
        (base**exponent).sum().backward()
    assert base.grad.tolist() == pytest.approx([0, 12]) and exponent.grad[0] == 0


def test_the_mode_nests_and_is_restored():
    set_detect_anomaly(True)
    try:
        with set_detect_anomaly(False):
            assert af.tensor(-1.0).log().isnan()
        assert is_anomaly_enabled()
        assert not af.func.vmap(set_detect_anomaly(False)(lambda x: x.log()))(-af.ones(2)).isfinite().any()
        assert is_anomaly_enabled()
    finally:
        set_detect_anomaly(False)
    assert not is_anomaly_enabled() and detect_anomaly()(is_anomaly_enabled)()
