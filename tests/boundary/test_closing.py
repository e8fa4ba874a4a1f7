"""`Tensor.close()`."""

import copy
import weakref

import numpy as np
import pytest

import autoflow as af

USES = {
    "op": lambda x: 1 + x, "view": lambda x: x.reshape(-1), "index": lambda x: x[0], "write": lambda x: x.zero_(),
    "tolist": lambda x: x.tolist(), "item": lambda x: x.item(), "numpy": np.asarray, "buffer": lambda x: x.buffer(),
    "tobytes": lambda x: x.tobytes(), "copy_to": lambda x: x.copy_to(np.zeros(1, "f4")), "dlpack": np.from_dlpack,
    "jit": af.jit(af.exp), "deepcopy": copy.deepcopy, "with": lambda x: x.__enter__(),
}  # fmt: skip


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_use_after_close_raises(use):
    with af.ones(1) as x:
        use(x)
    with pytest.raises(af.ClosedError):
        use(x)


def test_shape_and_dtype_stay_readable_and_close_can_be_repeated():
    x = af.ones(2, 3)
    x.close()
    x.close()
    assert (x.shape, x.dtype) == ((2, 3), af.float32)
    assert repr(x) == "tensor(<closed>, size=(2, 3), dtype=autoflow.float32)"


def test_the_memory_goes_with_the_last_hold():
    array = np.ones(4)
    alive, x = weakref.ref(array), af.from_numpy(array)
    view = x[1:]
    del array
    x.close()
    assert alive() is not None
    view.close()
    assert alive() is None


def test_views_and_exported_arrays_stay_valid():
    x = af.arange(4.0)
    view, array, buffer = x[2:], x.numpy(), x.buffer()
    x.close()
    view.add_(af.ones(4)[2:])
    assert view.tolist() == [3, 4] and array.tolist() == [0, 1, 3, 4] and buffer == array.tobytes()


def test_a_pending_backward_pass_stays_valid(either_way):
    @either_way
    def _():
        weight, x = af.full((2,), 2.0, requires_grad=True), af.full((2,), 3.0)
        hidden = weight * x
        loss = hidden[1:].square().sum()
        for tensor in (weight, x, hidden):
            tensor.close()
        loss.backward()
        assert weight.grad.tolist() == [0, 36]
