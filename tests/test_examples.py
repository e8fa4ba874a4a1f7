"""The training examples run, learn, and write their results."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
IMAGES, LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


@pytest.mark.parametrize(
    ("command", "last_line", "least", "most", "files"),
    [
        ("fashion_mnist.py", "test accuracy", 0.82, 1, "loss.png"),
        ("fashion_mnist.py --model cnn --epochs 1", "test accuracy", 0.75, 1, "loss.png"),
        ("char_gpt.py --steps 40", "validation loss", 0, 4, "char_gpt_loss.png char_gpt_sample.txt"),
        ("pinn_burgers.py --iterations 50", "relative L2 error", 0, 0.6, "pinn_loss.png pinn_solution.png"),
        ("vae.py --epochs 2", "test loss", 0, 300, "vae_images.png vae_loss.png"),
        ("forecaster.py --epochs 2", "test RMS error", 0, 0.6, "forecaster_forecast.png forecaster_loss.png"),
        ("distributed.py --epochs 2", "test accuracy", 0.7, 1, "distributed_loss.png"),
    ],
)
def test_an_example_learns(tmp_path, command, last_line, least, most, files):
    script, *arguments = command.split()
    if script == "distributed.py":
        pytest.importorskip("mpi4py")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    words, figure = done.stdout.splitlines()[-1].rsplit(" ", 1)
    assert words == last_line and least < float(figure) < most
    assert sorted(os.listdir(tmp_path / "out")) == files.split()


@pytest.fixture
def example(monkeypatch):
    """Imports an example as a module."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return __import__


@pytest.fixture
def unzipped(tmp_path, example):
    for path in example("fashion_data").SAMPLE.glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return tmp_path


def test_idx_files_read_alike_however_they_were_saved(example, unzipped):
    reader = example("fashion_data")
    (unzipped / IMAGES).rename(unzipped / f"{IMAGES}.gz")
    (unzipped / LABELS).rename(unzipped / LABELS.replace("-idx", ".idx"))
    (_, (images, labels)), (_, expected) = reader.load(unzipped), reader.load()
    assert images.equal(expected[0]) and images.shape == (1000, 1, 28, 28) and images.max() == 1
    assert labels.equal(expected[1]) and labels[:5].tolist() == [9, 2, 1, 1, 6]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (IMAGES, None, "has no t10k-images"),
        (IMAGES, lambda data: b"", "cannot read"),
        (IMAGES, lambda data: data[:-1], "does not hold the 1,000 items"),
        (IMAGES, lambda data: gzip.compress(data)[:9000], "cannot read"),
        (IMAGES, lambda data: data[:4] + b"\xff" * 4 + data[8:], "announces"),
        (LABELS, lambda data: b"<html>Not found</html>", "header"),
        (LABELS, lambda data: data[:-1] + b"\x0a", "from 0 to 9"),
    ],
)
def test_a_missing_or_damaged_file_is_explained(example, unzipped, name, damage, message):
    path = unzipped / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(SystemExit, match=message):
        example("fashion_data").load(unzipped)


def test_the_exact_solution_obeys_burgers_equation(example):
    burgers, x, t, h = example("pinn_burgers"), np.linspace(-1, 1, 201), np.full(201, 0.6), 1e-5
    u, left, right = (burgers.exact(x + shift, t) for shift in (0, -h, h))
    u_t = (burgers.exact(x, t + h) - burgers.exact(x, t - h)) / (2 * h)
    np.testing.assert_allclose(
        u_t + u * (right - left) / (2 * h), burgers.VISCOSITY * (left - 2 * u + right) / h**2, atol=1e-3
    )
    np.testing.assert_allclose(burgers.exact(x, 0 * t), -np.sin(np.pi * x), atol=1e-12)
