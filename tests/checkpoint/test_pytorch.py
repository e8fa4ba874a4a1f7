"""`load` on files that `torch.save` wrote."""

import argparse
import collections
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

import autoflow as af
from tests.checkpoint.comparing import assert_same


def saved(value, **options):
    stream = io.BytesIO()
    torch.save(value, stream, **options)
    return stream.getvalue()


def loaded(value, **options):
    return af.load(io.BytesIO(saved(value, **options)))


def rezipped(data, changes, compression=zipfile.ZIP_STORED):
    """A checkpoint with some members replaced."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(stream, "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, changes.get(name.partition("/")[2], lambda old: old)(source.read(name)))
    stream.seek(0)
    return stream


def with_pickle(data):
    return rezipped(saved(None), {"data.pkl": lambda _: data})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_tensors_of_every_dtype_and_layout_load_equal(protocol):
    grid = torch.arange(24.0).reshape(2, 3, 4)
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    value = {
        "dtypes": [grid.to(getattr(torch, name)) for name in names],
        "views": (grid.mT, grid[1, ::2, 1:], grid[0, 0, 1].expand(3), grid[1, 2, 3], grid[2:], torch.zeros(0)),
        "leaves": [torch.nn.Parameter(grid), grid.clone().requires_grad_()],
        "numpy": [np.float64(0.5), np.asfortranarray(grid.numpy()), np.array(["cat", "dog"]), np.zeros((0, 2))],
        "plain": [None, True, -(2**70), 1e-3, "é", b"\xff", b"", {1, 2}, 2j, argparse.Namespace(lr=0.1)],
        3: {(1, "a"): list(range(2000))},
    }
    assert_same(loaded(value, pickle_protocol=protocol), value)


def test_a_training_checkpoint_loads_equal():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    model(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    value = [model.state_dict(), optimizer.state_dict(), scheduler.state_dict(), np.random.RandomState(0).get_state()]
    assert_same(loaded(value), value)


def test_pytorchs_own_values_become_ours():
    tagged = torch.ones(2)
    tagged.note = "dropped"
    history = collections.defaultdict(list, loss=[0.5])
    value = [torch.Size([2]), torch.half, torch.device("cuda", 0), torch.__version__, tagged, history]
    expected = [af.Size([2]), af.float16, af.device("cpu"), str(torch.__version__), tagged, dict(history)]
    assert_same(loaded(value), expected)
    assert type(loaded(torch.nn.Parameter(tagged))) is af.nn.Parameter


@pytest.mark.parametrize("protocol", [2, 5])
def test_types_and_byte_orders_come_back_as_they_were(protocol):
    swapped = np.arange(3, dtype=">i2")
    *kinds, array = loaded(
        [np.dtype("f4"), swapped.dtype, np.dtype("U3"), float, int, swapped], pickle_protocol=protocol
    )
    assert kinds == [np.dtype("f4"), np.dtype(">i2"), np.dtype("U3"), float, int] and array.tolist() == [0, 1, 2]
    assert np.dtype("i2").isnative


def test_tensors_that_shared_memory_still_do():
    weight = torch.zeros(2, 3)
    first, second = loaded([weight, weight.T[1:]])
    first.add_(1)
    assert second.tolist() == [[1, 1], [1, 1]]


def test_a_checkpoint_from_a_gpu_or_zipped_again_loads():
    on_gpu = {"data.pkl": lambda data: data.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0")}
    assert_same(af.load(rezipped(saved(torch.ones(3)), on_gpu, zipfile.ZIP_DEFLATED)), torch.ones(3))


def test_code_in_a_file_is_named_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match=r"unsafe.*mkdir"):
        af.load(io.BytesIO(saved(MakesFolder())), weights_only=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (torch.nn.Linear(1, 1), {}, r"torch.nn.modules.linear.Linear.*state_dict\(\)"),
        (np.array([None]), {}, "not of numbers"),
        (torch.ones(1, dtype=torch.complex64), {}, "ComplexFloatStorage"),
        (torch.ones(1)._neg_view(), {}, "resolve_neg"),
        (torch.ones(1), {"_use_new_zipfile_serialization": False}, "before 1.6"),
    ],
)
def test_what_is_not_supported_is_named(value, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(value, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data/0": lambda data: data[:-4]}, "storage 0"),
        ({"data.pkl": lambda data: data.replace(b"K\x07\x85", b"K\x08\x85")}, "reaches past its storage"),
        ({"data.pkl": lambda data: data[:-9]}, "corrupt"),
        ({"data/0": lambda data: bytes(10**7)}, "unpacks to over"),
        ({"byteorder": lambda data: b"big"}, "big-endian"),
    ],
)
def test_an_inconsistent_archive_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        af.load(rezipped(saved(torch.ones(7)), changes, zipfile.ZIP_DEFLATED))


def test_only_a_tensor_can_stand_for_a_tensor():
    class Rebuilt:
        def __reduce__(self):
            return torch._utils._rebuild_parameter, (argparse.Namespace(_spec=None, _data=None), False, None)

    with pytest.raises(ValueError, match="expected Tensor, got Namespace"):
        loaded(Rebuilt())


def test_an_expanded_tensor_cannot_have_more_elements_than_can_be_counted():
    class Expanded:
        def __reduce__(self):
            rebuild, (storage, *_) = torch.ones(1).__reduce_ex__(2)
            return rebuild, (storage, 0, (2**32, 2**32), (0, 0), False, None)

    with pytest.raises(ValueError, match="no tensor has the shape"):
        loaded(Expanded())


def test_only_deflate_is_unpacked():
    with pytest.raises(ValueError, match="not by deflate"):
        af.load(rezipped(saved(None), {}, zipfile.ZIP_LZMA))


def test_a_truncated_or_damaged_file_never_gives_other_values():
    value = {"w": torch.arange(4.0)}
    data = saved(value)
    for position in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            af.load(io.BytesIO(data[:position]))
        damaged = bytearray(data)
        damaged[position] ^= 0x81
        try:
            assert_same(af.load(io.BytesIO(damaged)), value)
        except ValueError as error:
            assert str(error).startswith("load: ")


def test_a_small_pickle_cannot_demand_much_work():
    doubled = pickle.EMPTY_TUPLE + (b"q\x00h\x00" + pickle.TUPLE2) * 100
    with pytest.raises(ValueError, match="a key has over"):
        af.load(with_pickle(pickle.EMPTY_DICT + doubled + pickle.NONE + pickle.SETITEM + pickle.STOP))
    copies = b"cbuiltins\nset\nq\x00](" + b"K\x01" * 1000 + b"e\x85q\x01" + b"h\x00h\x01R" * 1000
    with pytest.raises(ValueError, match="expands"):
        af.load(with_pickle(copies + pickle.STOP))
    assert af.load(with_pickle(b"K\x01" + pickle.LONG_BINPUT + b"\xff\xff\xff\xff" + pickle.STOP)) == 1


def test_another_zip_is_named_as_such():
    stream = io.BytesIO()
    np.savez(stream, a=1)
    with pytest.raises(ValueError, match="not a PyTorch checkpoint"):
        af.load(io.BytesIO(stream.getvalue()))
