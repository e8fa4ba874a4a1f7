"""Every dtype to and from Python values, arrays and raw bytes."""

import struct

import numpy as np
import pytest
import torch

import autoflow as af

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
ROWS = [[0, 1, 2], [3, 100, 0]]


@pytest.fixture(params=NAMES)
def pair(request):
    """The same transposed tensor in autoflow and in PyTorch."""
    return tuple(library.tensor(ROWS, dtype=getattr(library, request.param)).T for library in (af, torch))


def test_values_and_sizes_are_pytorchs(pair):
    ours, theirs = pair
    assert (ours.tolist(), ours.shape, ours.numel(), ours.nbytes) == (theirs.tolist(), (3, 2), 6, theirs.nbytes)
    assert repr(ours[1, 1].item()) == repr(theirs[1, 1].item())


def test_bytes_are_row_major_and_come_back(pair):
    ours, theirs = pair
    assert ours.tobytes() == theirs.contiguous().view(torch.uint8).numpy().tobytes()
    back = af.from_bytes(ours.tobytes(), ours.dtype, ours.shape)
    assert back.dtype is ours.dtype and back.tolist() == theirs.tolist()


def test_copy_to_fills_and_returns_the_array(pair):
    ours, theirs = pair
    array = np.ones((3, 2), ours.numpy().dtype)
    assert ours.copy_to(array) is array and array.tolist() == theirs.tolist()


def test_a_buffer_is_the_tensors_own_bytes(pair):
    tensor = pair[0].contiguous()
    view = tensor.buffer()
    assert isinstance(view, memoryview) and view == tensor.tobytes()
    view[:] = bytes(tensor.nbytes)
    assert not tensor.any()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_scalars_and_empty_tensors_cross_too(shape):
    tensor = af.full(shape, 2.5)
    assert tensor.buffer() == tensor.tobytes() == struct.pack("f", 2.5) * tensor.numel()
    assert af.from_bytes(tensor.tobytes(), af.float32, shape).shape == shape
    assert tensor.copy_to(np.zeros(shape, "f4")).tolist() == tensor.tolist()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(name):
    ones = af.ones(4096, dtype=getattr(af, name))
    assert ones.sum().item() == (ones @ ones).item() == 4096  # a 16-bit total would stall at 2048 or at 256
    values = [0.1, -3.14159, 1e-7, 70000.0]
    assert af.tensor(values, dtype=ones.dtype).tolist() == torch.tensor(values, dtype=getattr(torch, name)).tolist()


def test_tensor_and_from_bytes_copy_where_from_numpy_shares():
    array = np.zeros(2, "f4")
    copies, shared = [af.tensor(array), af.from_bytes(array, af.float32, (2,))], af.from_numpy(array)
    array[0] = 1
    np.asarray(shared)[1] = 2
    assert shared.numpy().tolist() == array.tolist() == [1, 2] and not any(copy.any() for copy in copies)


def test_any_nonzero_byte_is_true():
    assert af.from_bytes(b"\x00\x02\xff", af.bool, (3,)).int().tolist() == [0, 1, 1]


def test_deferred_values_are_computed_before_they_are_read():
    assert af.jit(lambda x: (x + 1).tobytes())(af.zeros(1)) == struct.pack("f", 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.tensor([[1, 2], [3]]), ValueError, "rows differ"),
        (lambda: af.tensor([1, None]), TypeError, "tensor: "),
        (lambda: af.ones(2).copy_to(np.zeros((1, 2), "f4")), ValueError, r"float32\[1, 2\]"),
        (lambda: af.ones(2).copy_to(np.zeros(2)), ValueError, r"float64\[2\]"),
        (lambda: af.ones(2).copy_to([0, 0]), TypeError, "NumPy array"),
        (lambda: af.ones(2, 2).T.buffer(), ValueError, r"contiguous\(\)"),
        (lambda: af.from_bytes(bytes(7), af.float32, (2,)), ValueError, "needs 8 bytes, got 7"),
        (lambda: af.from_bytes(bytes(9), af.float32, (2,)), ValueError, "needs 8 bytes, got 9"),
        (lambda: af.from_bytes(b"", af.float32, (10**8, 10**8)), ValueError, "got 0"),
        (lambda: af.from_bytes(b"", af.bool, (0, 2**64)), ValueError, "too large"),
        (lambda: af.from_bytes(bytes(4), af.float32, (-1, -1)), ValueError, "none negative"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
