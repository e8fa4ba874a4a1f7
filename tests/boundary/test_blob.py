"""Blobs and their descriptors."""

import dataclasses
import weakref

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import Blob, Layout, Precision, TensorDesc

VECTOR = TensorDesc(Precision.FP32, [3], Layout.C)
STORED_AS = {
    "FP32": "float32", "FP16": "float16", "BF16": "bfloat16", "Q78": "int16", "I16": "int16", "U8": "uint8",
    "I8": "int8", "I32": "int32", "I64": "int64",
}  # fmt: skip
ORDERS = {
    "ANY": (0, 1, 2), "SCALAR": (), "C": (0,), "NC": (0, 1), "CN": (1, 0), "HW": (0, 1), "CHW": (0, 1, 2),
    "NCHW": (0, 1, 2, 3), "NHWC": (0, 2, 3, 1), "OIHW": (0, 1, 2, 3), "NCDHW": (0, 1, 2, 3, 4),
    "NDHWC": (0, 2, 3, 4, 1),
}  # fmt: skip


def test_a_descriptor_is_a_frozen_value():
    assert {VECTOR} == {TensorDesc(Precision.FP32, (3,), Layout.C)} and VECTOR.dims == (3,)
    with pytest.raises(dataclasses.FrozenInstanceError):
        VECTOR.dims = (4,)


@pytest.mark.parametrize("precision", Precision)
def test_a_blob_starts_as_zeros_or_as_a_copy(precision):
    desc, data = TensorDesc(precision, (1, 3, 2, 2), Layout.NCHW), np.arange(12)
    empty, filled = Blob(desc), Blob(desc, data)
    data[:] = 0
    assert (filled.desc, filled.size()) == (desc, 12)
    with empty.rmap() as zeros, filled.rmap() as values:
        assert values.dtype.name == STORED_AS[precision.name]
        assert zeros.tolist() == [0] * 12 and values.tolist() == list(range(12))
        assert af.equal(Blob(desc, values.tobytes()).tensor(), filled.tensor())


@pytest.mark.parametrize("layout", Layout)
def test_the_layout_orders_memory_and_not_dims(layout):
    order = ORDERS[layout.name]
    dims = (2, 3, 4, 5, 6)[: len(order)]
    values = np.arange(np.prod(dims), dtype="f4").reshape(dims)
    tensor = Blob(TensorDesc(Precision.FP32, dims, layout), values.transpose(order)).tensor()
    assert tensor.tolist() == values.tolist()


def test_q78_converts_to_a_float32_copy():
    blob = Blob(TensorDesc(Precision.Q78, [3], Layout.C), [256, -128, 1])
    assert blob.tensor().dtype is af.float32
    blob.tensor().zero_()
    assert blob.tensor().tolist() == [1, -0.5, 1 / 256]


def test_maps_and_tensors_share_the_memory():
    blob = Blob(VECTOR)
    tensor = blob.tensor()
    with blob.wmap() as written:
        written[0] = 1
    tensor[1] = 2
    with blob.rmap() as read:
        assert read.tolist() == tensor.tolist() == [1, 2, 0]
        assert not read.flags.writeable and not written.flags.writeable


def test_only_wmap_raises_the_version_and_so_stops_a_stale_backward():
    blob, weight = Blob(VECTOR, [1, 2, 3]), af.ones(3, requires_grad=True)
    tensor = blob.tensor()
    loss = (tensor * weight).sum()
    with blob.rmap():
        assert tensor.version == 0
    with blob.wmap():
        assert tensor.version == 1
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


def test_wrap_shares_a_buffer_and_keeps_it_alive():
    array = np.zeros(3, "f4")
    alive, blob = weakref.ref(array), Blob.wrap(VECTOR, array)
    array[1] = 5
    del array
    assert blob.tensor().tolist() == [0, 5, 0]
    blob.close()
    assert alive() is None


def test_wrap_shares_an_address():
    array = np.zeros(3, "f4")
    Blob.wrap(VECTOR, array.ctypes.data).tensor().add_(1)
    assert array.tolist() == [1, 1, 1]


def test_read_only_memory_cannot_be_written():
    blob = Blob.wrap(VECTOR, bytes(12))
    with pytest.raises(ValueError, match="read-only"), blob.wmap():
        pass
    with pytest.raises(RuntimeError, match="read-only"):
        blob.tensor().add_(1)


def test_a_camera_frame_reaches_a_convolution():
    generator = np.random.default_rng(0)
    frame, weight = np.zeros((6, 7, 3), np.uint8), generator.normal(size=(4, 3, 3, 3)).astype("f4")
    image = Blob.wrap(TensorDesc(Precision.U8, (1, 3, 6, 7), Layout.NHWC), frame).tensor()
    frame[...] = generator.integers(0, 256, frame.shape)
    expected = torch.conv2d(torch.tensor(frame).permute(2, 0, 1)[None] / 255, torch.tensor(weight))
    np.testing.assert_allclose(af.nn.functional.conv2d(image / 255, af.tensor(weight)), expected, atol=1e-5)


def test_a_closed_blob_raises_and_its_tensors_live_on():
    with Blob(VECTOR, [1, 2, 3]) as blob:
        tensor = blob.tensor()
    blob.close()
    for use in (blob.tensor, blob.rmap().__enter__, blob.wmap().__enter__):
        with pytest.raises(af.ClosedError):
            use()
    assert tensor.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TensorDesc(Precision.U8, (1, 3, 2), Layout.NHWC), "NHWC has 4 dimensions"),
        (lambda: TensorDesc(Precision.U8, (-1,), Layout.C), "none negative"),
        (lambda: Blob(VECTOR, [1, 2]), "hold 3 elements, got 2"),
        (lambda: Blob(TensorDesc(Precision.U8, [1], Layout.C), [256]), "cannot hold 256"),
        (lambda: Blob(TensorDesc(Precision.Q78, [1], Layout.C), [0.5]), "cannot hold 0.5"),
        (lambda: Blob.wrap(VECTOR, bytearray(11)), "takes 12 bytes, got 11"),
        (lambda: Blob.wrap(VECTOR, np.zeros(3)), "takes 12 bytes, got 24"),
        (lambda: Blob.wrap(VECTOR, np.zeros(6, "f4")[::2]), "contiguous"),
        (lambda: Blob.wrap(VECTOR, np.zeros(13, np.uint8)[1:]), "not aligned"),
        (lambda: Blob.wrap(VECTOR, 0), "not an address"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_memory_with_gaps_is_refused_with_the_way_out():
    with pytest.raises(ValueError, match="^Blob: .*ascontiguousarray"):
        af.Blob.wrap(af.TensorDesc(af.Precision.U8, (2,), af.Layout.C), np.zeros(4, np.uint8)[::2])
