"""How tensors print, and survive copying and pickling."""

import copy
import pickle

import numpy as np
import pytest
import torch

import autoflow as af


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (af.tensor([[1, 2], [3, 4]]), "tensor([[1, 2],\n        [3, 4]])"),
        (af.tensor([0.12345, 2.0], af.float64), "tensor([0.1235, 2.0000], dtype=autoflow.float64)"),
        (af.tensor(0.5, af.bfloat16), "tensor(0.5, dtype=autoflow.bfloat16)"),
        (af.zeros(0, 3), "tensor([], size=(0, 3))"),
        (af.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
        (-af.ones(1, requires_grad=True), "tensor([-1.], grad_fn=<neg backward>)"),
    ],
)
def test_a_tensor_prints_what_its_values_do_not_show(tensor, text):
    assert repr(tensor) == text


def test_one_element_formats_as_a_number():
    assert f"{af.tensor(0.25):.1%} {af.tensor(3)} {af.tensor([3])}" == "25.0% 3 tensor([3])"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_duplicate_keeps_its_class_attributes_and_ties_in_memory_of_its_own(duplicate):
    original = af.nn.Parameter(af.arange(6.0, dtype=af.bfloat16).reshape(2, 3).T)
    original.note = ["decayed"]
    first, second = duplicate([original, original])
    original.data.zero_()
    assert first is second and type(first) is af.nn.Parameter and first.requires_grad and first.note == ["decayed"]
    assert first.dtype is af.bfloat16 and first.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("maker", ["tensor", "from_numpy"])
def test_duplicates_share_memory_where_pytorchs_do(either_way, duplicate, maker):
    def after_writes(T):
        grid = getattr(T, maker)(np.arange(24.0).reshape(4, 6)[:, 1::2])
        tensors = [grid[1:], grid, grid.T[2], grid[4:], grid.detach(), T.nn.Parameter(grid), grid * 2]
        duplicates = duplicate(tensors)
        for number, tensor in enumerate(duplicates):
            tensor.data.add_(10**number)
        return [tensor.tolist() for tensor in tensors + duplicates]

    @either_way
    def _():
        assert after_writes(af) == after_writes(torch)


def test_a_deep_copy_of_a_gradient_is_the_gradient_of_the_deep_copy():
    x = af.ones(2, requires_grad=True)
    (x * 3).sum().backward()
    twin, gradient = copy.deepcopy([x, x.grad])
    x.grad.zero_()
    assert twin.grad is gradient and gradient.tolist() == [3, 3]


def test_a_deep_copy_of_a_view_of_strings_outlives_the_original():
    assert copy.deepcopy(af.tensor([b"a", b"b"])[1:]).tolist() == [b"b"]
