"""`save` and `load` on autoflow's own files and on plain safetensors."""

import collections
import errno
import io
import json
import math
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import autoflow as af
from autoflow import nn
from tests.checkpoint.comparing import assert_same

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def everything():
    """What version_1.safetensors holds. That file must never be written again."""
    weight = af.arange(6.0).reshape(2, 3)
    return {
        "model": collections.OrderedDict(weight=weight, tied=weight.detach(), transposed=weight.T),
        "dtypes": [af.arange(3).to(getattr(af, name)) for name in DTYPES],
        "leaves": (nn.Parameter(af.ones(2)), af.zeros(1, requires_grad=True)),
        "shapes": [af.tensor(2.5), af.zeros(0, 3), af.ones(1).expand(2, 2), af.Size((2, 3))],
        "strings": af.from_bytes(bytes(8) + b"\x02a\x00", af.string, (1, 1)),
        0: {1: None, "1": True, (2, "b"): -(2**100), 0.5: "naïve \udc80"},
        "floats": [0.1, -0.0, math.inf, -math.inf, math.nan, 1 + 2j],
        "numpy": [np.arange(4, dtype=np.uint32).reshape(2, 2).T, np.float64(0.25), np.array(3), np.bool_(True)],
        "others": [b"\x00\xff", {3}, collections.Counter([5, 5]), af.float16, af.device("cpu"), [], (), {}],
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.pt"


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return io.BytesIO(len(text).to_bytes(8, "little") + text + data)


def saved(value):
    stream = io.BytesIO()
    af.save(value, stream)
    return stream.getvalue()


def test_every_kind_of_value_comes_back_as_it_was(path):
    af.save(everything(), path)
    loaded = af.load(str(path), map_location="cpu", weights_only=True)
    assert_same(loaded, everything())
    assert type(loaded["leaves"][0]) is nn.Parameter


def test_a_version_1_file_still_loads():
    assert_same(af.load(Path(__file__).with_name("version_1.safetensors")), everything())


@pytest.mark.parametrize("value", [None, 3, "text", af.ones(2), np.ones(2)], ids=type)
def test_a_bare_value_can_be_saved(value):
    assert_same(af.load(io.BytesIO(saved(value))), value)


def test_big_endian_and_reversed_arrays_keep_their_values():
    assert af.load(io.BytesIO(saved(np.arange(3, dtype=">i4")[::-1]))).tolist() == [2, 1, 0]


def test_tied_weights_are_stored_once_and_come_back_tied():
    weight = af.ones(100, 100)
    data = saved({"a": weight, "b": weight.detach()})
    loaded = af.load(io.BytesIO(data))
    loaded["a"].add_(1)
    assert len(data) < 1.1 * weight.nbytes and loaded["b"][0, 0] == 2


def test_paths_that_spell_one_name_stay_apart():
    value = {"a.b": af.ones(1), "a": {"b": af.ones(2)}, "__metadata__": af.ones(3), 1: af.ones(4), "1": af.ones(5)}
    assert_same(af.load(io.BytesIO(saved(value))), value)


def test_safetensors_reads_a_flat_state_dict(path):
    state = {name: af.arange(6).reshape(2, 3).to(getattr(af, name)).T for name in DTYPES} | {"step": af.tensor(3)}
    af.save(state, path)
    theirs = safetensors.torch.load_file(path)
    assert_same(state, {name: theirs.pop(name) for name in state})
    assert not theirs


def test_a_plain_safetensors_file_loads_as_a_dict(path):
    state = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES}
    state |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(2, 0)}
    safetensors.torch.save_file(state, path, {"format": "pt"})
    assert_same(sorted(af.load(path).items()), sorted(state.items()))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"model": nn.Linear(1, 1)}, r"obj\['model'\] is a Linear.*state_dict\(\)"),
        ([af.Generator()], r"obj\[0\].*get_state\(\)"),
        (np.array([None]), r"tolist\(\)"),
        ({"f": print}, "convert it to dicts"),
    ],
)
def test_other_objects_are_refused_with_the_way_out(path, value, message):
    with pytest.raises(TypeError, match=message):
        af.save(value, path)
    assert not list(path.parent.iterdir())


def test_nesting_is_limited_alike_for_saving_and_loading():
    value = af.ones(1)
    for _ in range(64):
        value = {"k": value}
    assert_same(af.load(io.BytesIO(saved(value))), value)
    cycle = []
    cycle.append(cycle)
    for deeper in ([value], cycle):
        with pytest.raises(ValueError, match="nested over 64 deep"):
            saved(deeper)


def test_a_full_disk_leaves_the_previous_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    af.save(1, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        af.save(2, path)
    assert af.load(path) == 1 and list(path.parent.iterdir()) == [path]


def test_a_kill_in_mid_write_leaves_the_previous_file(path):
    af.save(1, path)
    script = f"""
import resource, signal, numpy, autoflow
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
autoflow.save(numpy.ones(10**5), {str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert af.load(path) == 1


def test_saving_keeps_a_link_and_the_permissions(path):
    af.save(1, path)
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    af.save(2, link)
    assert link.is_symlink() and af.load(path) == 2 and path.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        af.save(1, path / "inside")


def test_a_file_cut_anywhere_is_called_truncated():
    data = saved({"w": af.ones(4)})
    for length in range(len(data)):
        with pytest.raises(ValueError, match=r"load: .* is truncated"):
            af.load(io.BytesIO(data[:length]))


def test_no_changed_byte_gives_other_values():
    value = {"w": af.arange(4.0), "epoch": 17}
    data = saved(value)
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1
        try:
            assert_same(af.load(io.BytesIO(damaged)), value)
        except ValueError as error:
            assert str(error).startswith("load: ")


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def ours(structure, version="1"):
    return {"__metadata__": {"autoflow.version": version, "autoflow.structure": structure}}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (file_of(ours("1", version="2")), "version 2, which is newer"),
        (file_of(ours("[" * 10**5 + "]" * 10**5)), "corrupt"),
        (file_of(ours('{"module": "os"}')), "corrupt"),
        (file_of(ours('[{"array": "a"}, {"array": "a"}]') | {"a": entry([1], 0, 1)}, b"x"), "used twice"),
        (file_of({"a": entry([10**15], 0, 10**15)}), "truncated"),
        (file_of({"a": entry([10**15], 0, 1)}, b"x"), "corrupt: 'a'"),
        (file_of({"a": entry([-1], 0, 1)}, b"x"), "corrupt"),
        (file_of({"a": entry([2], 0, 2), "b": entry([2], 0, 2)}, b"xx"), "overlap"),
        (file_of({"a": entry([1], 0, 1)}, b"xx"), "corrupt"),
        (file_of({"a": entry([1], 0, 1, "F8_E4M3")}, b"x"), "'a' as F8_E4M3"),
        (file_of({"a": entry([1], 0, 2, "U16")}, b"xx"), "no tensors of uint16"),
        (io.BytesIO(b"\xff" * 8 + b"{}"), "over the limit"),
        (io.BytesIO(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (io.BytesIO(b"<!DOCTYPE html>"), "it begins b'<!DOCTYPE"),
    ],
)
def test_a_bad_file_gets_its_cause_named(file, message):
    with pytest.raises(ValueError, match=message):
        af.load(file)


@pytest.mark.parametrize(
    "save", [lambda x, path: af.save(x.numpy(), path), lambda x, path: af.save(af.tensor(x.numpy()), path), torch.save]
)
def test_loading_takes_little_more_memory_than_the_file(path, save):
    save(torch.ones(2**24), path)
    tracemalloc.start()
    try:
        af.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * path.stat().st_size


def test_another_device_is_refused(path):
    af.save(1, path)
    with pytest.raises(RuntimeError, match="load"):
        af.load(path, map_location="cuda")
