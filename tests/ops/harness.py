"""The record that describes an op to the generic tests, and the means to run one on every interface."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch

import autoflow as af


@dataclasses.dataclass(frozen=True)
class Array:
    """Random input: normal, or uniform within `bounds`. Floats follow the dtype under test."""

    shape: tuple
    bounds: tuple | None = None
    dtype: str = "float"
    differentiable: bool = True

    def draw(self, rng, float_dtype):
        values = rng.standard_normal(self.shape) if self.bounds is None else rng.uniform(*self.bounds, self.shape)
        if self.dtype == "float":
            return np.asarray(values, float_dtype)
        return np.asarray(values > 0 if self.dtype == "bool" else np.floor(values), self.dtype)


def normal(*shape):
    return Array(shape)


def uniform(low, high, *shape):
    return Array(shape, (low, high))


def positive(*shape):
    return Array(shape, (0.2, 3))


def fixed(*shape, bounds=None):
    """Floats that get no gradient."""
    return Array(shape, bounds, differentiable=False)


def integers(low, high, *shape, dtype="int64"):
    return Array(shape, (low, high), dtype, False)


def booleans(*shape):
    return Array(shape, None, "bool", False)


@dataclasses.dataclass
class Record:
    """One use of an op. `call(T, *tensors)` gets autoflow or torch as T, and returns one tensor or several.

    `name` is the op's public name, then perhaps a slash and what is special about this use. Several
    ops that one call covers are separated by spaces.
    """

    name: str
    call: Callable
    inputs: list
    order: int = 2
    """The highest order of gradient to compare. PyTorch lacks the second for a few ops."""
    batched: bool = True
    """Whether the first input's first dimension, and those equal to it, can be empty or unknown."""
    symbolic: bool = True
    """False if the op reads values, and so cannot join a Graph."""
    errors: tuple = ()
    """Pairs of an exception type and a function like `call`, which must raise it."""
    tolerance: float = 2e-5
    """For float32, relative to the largest expected value. float64 gets a millionth of it."""

    def arrays(self, float_dtype="float32"):
        rng = np.random.default_rng(list(self.name.encode()))
        return [spec.draw(rng, float_dtype) for spec in self.inputs]

    def is_batch(self, array):
        return self.batched and array.ndim > 0 and array.shape[:1] == self.inputs[0].shape[:1]


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _weighted_sum(T, results, seed):
    """Uneven weights, since a gradient of ones hides many faults. They do not depend on the batch size."""
    terms = [
        (result * (result.detach().tanh() * 3 + seed).sin()).sum() for result in results if result.is_floating_point()
    ]
    return sum(terms[1:], terms[0]) if terms else None


def _autograd(T):
    def gradients(total, inputs, last):
        if not total.requires_grad:
            return [T.zeros_like(x) for x in inputs]
        return list(T.autograd.grad(total, inputs, create_graph=not last, materialize_grads=True))

    return gradients


def derivatives(T, record, tensors, order, gradients=None):
    """The op's results, then the gradients of a scalar of them, then the gradients of a scalar of those."""
    gradients = gradients or _autograd(T)
    inputs = [x for x, spec in zip(tensors, record.inputs, strict=True) if spec.differentiable]
    everything = latest = listed(record.call(T, *tensors))
    for level in range(1, order + 1):
        total = _weighted_sum(T, latest, level)
        if total is None or not inputs:
            break
        latest = gradients(total, inputs, level == order)
        everything = everything + latest
    return everything


def leaves(T, record, arrays):
    return [T.tensor(a, requires_grad=spec.differentiable) for a, spec in zip(arrays, record.inputs, strict=True)]


def strided_leaves(record, arrays):
    """The same values, transposed in memory and with gaps."""
    tensors = []
    for array, spec in zip(arrays, record.inputs, strict=True):
        padded = af.tensor(np.stack([np.full_like(array.T, 99), array.T], -1))
        tensors.append(padded[..., 1].T.detach().requires_grad_(spec.differentiable))
    return tensors


def expected(record, arrays, order):
    return derivatives(torch, record, leaves(torch, record, arrays), order)


def in_session(record, arrays, order):
    graph = af.Graph()
    inputs = [
        graph.placeholder(f"x{i}", af.tensor(a).dtype, (None, *a.shape[1:]) if record.is_batch(a) else a.shape)
        for i, a in enumerate(arrays)
    ]

    def gradients(total, sources, last):
        return graph.add_gradients([total, *(x.detach().sum() for x in sources)], sources)

    with af.Session(graph) as session:
        runner = session.runner()
        for output in derivatives(af, record, inputs, order, gradients):
            runner.fetch(graph.identity(output))
        for placeholder, array in zip(inputs, arrays, strict=True):
            runner.feed(placeholder, array)
        return runner.run()


def assert_same(got, wanted, tolerance=2e-5):
    """Equal shapes and dtypes, and values within `tolerance` of the largest that is expected."""
    assert len(listed(got)) == len(listed(wanted))
    for number, pair in enumerate(zip(listed(got), listed(wanted), strict=True)):
        ours, theirs = (np.asarray(x.detach().clone().numpy() if hasattr(x, "detach") else x) for x in pair)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {number}"
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, f"result {number}")
            continue
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0)
        allowed = tolerance * (1e-6 if theirs.dtype == np.float64 else 1)
        np.testing.assert_allclose(ours, theirs, 0, allowed * scale, err_msg=f"result {number}")
