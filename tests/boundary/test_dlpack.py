"""Memory shared with PyTorch and NumPy through DLPack."""

import numpy as np
import pytest
import torch

import autoflow as af

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("source", "target"), [(af, torch), (torch, af)])
def test_both_sides_see_each_others_writes(name, source, target):
    given = source.zeros(2, 3, dtype=getattr(source, name)).T[1:]
    taken = target.from_dlpack(given)
    given[0, 1], taken[1, 0] = 1, 1
    assert taken.dtype is getattr(target, name) and taken.tolist() == given.tolist() == [[0, 1], [1, 0]]


def test_the_memory_outlives_its_first_owner():
    ours, theirs = af.from_dlpack(np.full(1000, 2.0)), np.from_dlpack(af.full((1000,), 3.0))
    others = [af.zeros(1000), np.zeros(1000)]
    assert ours.sum() == 2000 and theirs.sum() == 3000 and not any(other.any() for other in others)


def test_a_capsule_can_be_consumed_once():
    capsule = torch.utils.dlpack.to_dlpack(torch.ones(2, dtype=torch.bfloat16))
    assert af.from_dlpack(capsule).dtype is af.bfloat16
    with pytest.raises(ValueError, match="consumed"):
        af.from_dlpack(capsule)


def test_read_only_memory_stays_read_only():
    with pytest.raises(RuntimeError, match="read-only"):
        af.from_dlpack(np.frombuffer(bytes(8), "f4")).add_(1)


def test_a_write_by_the_other_side_cannot_change_a_gradient():
    x, weight = af.full((1,), 3.0), af.ones(1, requires_grad=True)
    loss = (x * weight).sum()
    torch.from_dlpack(x).zero_()
    loss.backward()
    assert weight.grad.item() == 3


def test_what_cannot_cross_is_refused():
    with pytest.raises(BufferError, match=r"detach\(\)"):
        np.from_dlpack(af.ones(1, requires_grad=True))
    with pytest.raises(BufferError, match="strings"):
        np.from_dlpack(af.tensor([b"a"]))
    with pytest.raises(TypeError, match="list does not speak DLPack"):
        af.from_dlpack([1])
