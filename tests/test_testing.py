"""Assertions about tensors."""

import pytest

import autoflow as af


def test_assert_all_stops_a_compiled_step_before_its_writes():
    total = af.zeros(2)

    @af.jit
    def step(x):
        af.testing.assert_all(x > 0, "{x} must be positive", KeyError)
        total.add_(x)

    for _ in range(3):
        step(af.ones(2))
    with pytest.raises(KeyError, match="{x} must be positive"):
        step(af.tensor([1.0, -1.0]))
    assert total.tolist() == [3, 3]
