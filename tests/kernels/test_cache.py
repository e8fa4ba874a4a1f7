"""The disk cache never gives the wrong code, and never stops a program."""

import errno
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from autoflow.kernels import cache

KEY = cache.key_of("a kernel")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")

TRAINING = """
    import sys
    import autoflow as af
    from autoflow.kernels import loader

    af.manual_seed(0)
    nn = af.nn
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4))
    optimizer = af.optim.Adam(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    for run in [step] * 3 + [af.jit(step)] * 3:
        loss = run(af.randn(64, 1, 8, 8), af.randint(0, 4, (64,)))
    print(loss.item(), len(loader.compiled), "numba" in sys.modules)
"""
CONSTANTS = """
    import ctypes
    import llvmlite.binding as llvm
    from autoflow.kernels import loader

    def constant(number):
        build = lambda: llvm.parse_assembly(f"define i64 @entry() {{ ret i64 {number} }}")
        return ctypes.CFUNCTYPE(ctypes.c_int64)(loader.load(f"constant {number}", build))()

    assert list(map(constant, range(40))) == list(range(40))
    print(len(loader.compiled))
"""
FORMULA = """
from autoflow.ops.elementwise import elementwise

FACTOR = {}

@elementwise()
def scaled(x):
    return x * FACTOR
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(cache, "_room", 0)
    return tmp_path / "cache"


def test_a_second_process_compiles_nothing_and_does_not_import_numba(python):
    loss = python(TRAINING).split()[0]
    assert python(TRAINING).split() == [loss, "0", "False"]


def test_eight_processes_fill_one_cache_at_once(python, folder):
    for process in [python.start(CONSTANTS, AUTOFLOW_CACHE_DIR=folder) for _ in range(8)]:
        python.finish(process)
    assert [path.suffix for path in folder.iterdir()] == [".o"] * 40
    assert python(CONSTANTS, AUTOFLOW_CACHE_DIR=folder) == "0"


def test_each_processor_has_entries_of_its_own(python, folder):
    def compiled(features):
        return python(CONSTANTS, AUTOFLOW_CACHE_DIR=folder, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)

    assert [compiled(features) for features in ("", "-aes", "")] == ["40", "40", "0"]


def test_an_edit_to_a_kernel_source_is_noticed(python, folder, tmp_path):
    copy = shutil.copytree(Path(cache.__file__).parents[1], tmp_path / "copy/autoflow")
    variables = {"AUTOFLOW_CACHE_DIR": folder, "PYTHONPATH": copy.parent}
    assert [python(CONSTANTS, **variables) for _ in range(2)] == ["40", "0"]
    with (copy / "kernels/native/simd.py").open("a") as source:
        source.write("# edited\n")
    assert python(CONSTANTS, **variables) == "40"


def test_an_edit_to_a_formula_is_noticed_even_while_the_old_one_is_in_use(python, tmp_path):
    def scaled(meanwhile=""):
        program = f"import autoflow, formula\n{meanwhile}\nprint(formula.scaled(autoflow.tensor(1)).item())"
        return python(program, PYTHONDONTWRITEBYTECODE=1)

    comment = f"# {os.urandom(8).hex()}\n"  # the cache outlives this test
    (tmp_path / "formula.py").write_text(comment + FORMULA.format(2))
    assert scaled() == "2"
    (tmp_path / "formula.py").write_text(comment + FORMULA.format(3))
    assert scaled(f"import pathlib; pathlib.Path('formula.py').write_text({comment + FORMULA.format(4)!r})") == "3"
    assert scaled() == "4"


@posix_only
def test_a_kill_in_mid_write_leaves_no_entry(python, folder):
    killed = "\n    import os; os.replace = lambda *_: os.kill(os.getpid(), 9)" + CONSTANTS
    assert python.start(killed, AUTOFLOW_CACHE_DIR=folder).wait() == -signal.SIGKILL
    assert [path.suffix for path in folder.iterdir()] == [".part"]
    assert python(CONSTANTS, AUTOFLOW_CACHE_DIR=folder) == "40"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:10], lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: bytes(len(b))]
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    cache.write(KEY, b"code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(KEY) is None
    cache.write(KEY, b"code")
    assert cache.read(KEY) == b"code"


def test_an_entry_under_another_name_is_a_miss(folder):
    other = cache.key_of("another kernel")
    cache.write(other, b"code")
    (folder / f"{other}.o").rename(folder / f"{KEY}.o")
    assert cache.read(KEY) is None


def test_a_folder_that_cannot_be_made_stops_nothing(python, tmp_path):
    (tmp_path / "file").touch()
    assert python(CONSTANTS, AUTOFLOW_CACHE_DIR=tmp_path / "file/cache") == "40"


@posix_only
def test_a_full_disk_stops_nothing_and_leaves_nothing(python, folder):
    limited = "\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + CONSTANTS
    assert python(limited, AUTOFLOW_CACHE_DIR=folder, PYTHONDONTWRITEBYTECODE=1) == "40"
    assert list(folder.iterdir()) == []


def test_a_read_only_disk_is_still_read(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.write(KEY, b"code")
    with monkeypatch.context() as patch:  # permissions would not stop an administrator
        patch.setattr(os, "utime", refuse)
        patch.setattr(cache.tempfile, "mkstemp", refuse)
        cache.write(KEY, b"other")
        assert cache.read(KEY) == b"code"


@posix_only
def test_the_folder_and_its_entries_are_private(folder):
    cache.write(KEY, b"code")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix_only
@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_an_entry_that_others_can_write_is_a_miss(folder, mode):
    cache.write(KEY, b"code")
    (folder / f"{KEY}.o").chmod(mode)
    assert cache.read(KEY) is None


@posix_only
def test_an_entry_of_another_user_is_a_miss(folder, monkeypatch):
    cache.write(KEY, b"code")
    if os.geteuid() == 0:
        os.chown(folder / f"{KEY}.o", 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.read(KEY) is None


def test_a_full_cache_drops_the_least_recently_used_and_only_its_own(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 64 * 4096)
    cache.write(KEY, b"in use")
    users, abandoned = folder / "main.o", folder / f"{KEY}.x1_y.part"
    for path in (users, abandoned):
        path.write_bytes(b"old")
        os.utime(path, (0, 0))
    keys = [cache.key_of(str(number)) for number in range(200)]
    for number, key in enumerate(keys):
        cache.write(key, b"code")
        os.utime(folder / f"{key}.o", (number, number + 1))
        assert cache.read(KEY) == b"in use"
        assert len(list(folder.iterdir())) <= 64 + 1
    assert [cache.read(key) for key in keys[:100] + keys[-50:]] == [None] * 100 + [b"code"] * 50
    assert users.exists() and not abandoned.exists()
