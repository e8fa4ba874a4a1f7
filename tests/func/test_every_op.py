"""`vmap` and `jvp` over every op's record. Loops over samples and plain backward passes are the oracle."""

import dataclasses

import numpy as np
import pytest

import autoflow as af
from tests.ops.harness import assert_same, derivatives, listed
from tests.ops.test_records import RECORDS

SAMPLES = 2


def each(condition):
    return pytest.mark.parametrize("record", list(filter(condition, RECORDS)), ids=lambda record: record.name)


def mappable(record):
    """An op that reads values cannot be mapped. Scatters in place can, although a Graph refuses them."""
    return record.inputs and (record.symbolic or "scatter_" in record.name)


def differentiable(record):
    return record.order and any(spec.differentiable for spec in record.inputs)


def drawn(record, in_dims):
    rng = np.random.default_rng(list(record.name.encode()))
    return [
        af.tensor(
            spec.draw(rng, "float64") if dim is None else np.stack([spec.draw(rng, "float64") for _ in range(SAMPLES)]),
            requires_grad=spec.differentiable,
        )
        for spec, dim in zip(record.inputs, in_dims, strict=True)
    ]


def looped(function, in_dims):
    def run(*tensors):
        rows = [
            function(*(x if dim is None else x[index].clone() for x, dim in zip(tensors, in_dims, strict=True)))
            for index in range(SAMPLES)
        ]
        return [af.stack(column) for column in zip(*rows, strict=True)]

    return run


def choices_of_in_dims(record):
    """Every input mapped, and then the first against the others."""
    others = len(record.inputs) - 1
    yield (0,) * (others + 1)
    if others:
        yield (0, *[None] * others)
        yield (None, *[0] * others)


@each(mappable)
def test_vmap_matches_a_loop_with_gradients_inside_and_outside(record):
    order = min(record.order, 1)

    def values(*tensors):
        return listed(record.call(af, *tensors))

    def with_gradients(*tensors):
        return derivatives(af, record, tensors, order)

    for in_dims in choices_of_in_dims(record):
        tensors = drawn(record, in_dims)
        try:
            got = af.func.vmap(with_gradients, in_dims, randomness="same")(*tensors)
        except RuntimeError as error:
            # The record writes to an input that is not mapped, or to running statistics of its own.
            assert "that they share" in str(error) and (None in in_dims or "norm" in record.name)
            continue
        assert_same(got, looped(with_gradients, in_dims)(*tensors), record.tolerance)
        outside = [
            derivatives(af, dataclasses.replace(record, call=lambda T, *xs, run=run: run(*xs)), tensors, order)
            for run in (af.func.vmap(values, in_dims, randomness="same"), looped(values, in_dims))
        ]
        assert_same(*outside, record.tolerance)


@each(differentiable)
def test_jvp_is_the_transpose_of_the_backward_pass(record):
    tensors = drawn(record, [None] * len(record.inputs))
    primals = tuple(x for x in tensors if x.requires_grad)

    def function(*given):
        rest = iter(given)
        results = listed(record.call(af, *(next(rest) if x.requires_grad else x for x in tensors)))
        return [result for result in results if result.is_floating_point()]

    af.manual_seed(0)
    tangents = tuple(map(af.randn_like, primals))
    outputs, pushed = af.func.jvp(function, primals, tangents)
    cotangents = [*map(af.randn_like, outputs)]
    total = sum((y * v).sum() for y, v in zip(function(*primals), cotangents, strict=True))
    total = total + sum(x.sum() * 0 for x in primals)
    backward = sum((g * t).sum() for g, t in zip(af.autograd.grad(total, primals), tangents, strict=True))
    forward = sum((t * v).sum() for t, v in zip(pushed, cotangents, strict=True)) + backward * 0
    assert_same(forward, backward, record.tolerance * 100)
