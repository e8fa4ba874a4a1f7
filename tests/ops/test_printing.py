"""How tensors print, and survive copying and pickling."""

import copy
import pickle

import pytest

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
