"""Reads Fashion-MNIST's four IDX files for the examples."""

import argparse
import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

import autoflow

SAMPLE = Path(__file__).parent / "data" / "fashion-mnist"
MOST_BYTES = 1 << 30


def add_option(parser: argparse.ArgumentParser) -> None:
    meaning = "the folder of Fashion-MNIST's four IDX files, gzipped or not (default: a sample of 6,000 images)"
    parser.add_argument("--data", type=Path, default=SAMPLE, metavar="DIR", help=meaning)


def read_idx(folder: Path, name: str, item_shape: tuple[int, ...]) -> np.ndarray:
    """The bytes in an IDX file, gzipped or not, as items of the given shape."""
    names = [stem + suffix for stem in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")]
    path = next((folder / each for each in names if (folder / each).is_file()), None)
    if path is None:
        raise ValueError(f"{folder} has no {name} or {name}.gz: give the folder of Fashion-MNIST's four IDX files")
    rank = 1 + len(item_shape)
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # by content: names may lie
            magic, count, *shape = struct.unpack(f">{1 + rank}I", file.read(4 + 4 * rank))
            size = count * math.prod(item_shape)
            if magic != 0x800 + rank or tuple(shape) != item_shape:
                raise ValueError(f"its header is not that of {rank}-dimensional bytes with items of shape {item_shape}")
            if not 0 < size <= MOST_BYTES:
                raise ValueError(f"its header announces {size:,} bytes, and 1 to {MOST_BYTES:,} can be read")
            data = file.read(size + 1)
            if len(data) != size:
                raise ValueError(f"it does not hold the {count:,} items that its header announces")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return np.frombuffer(data, np.uint8).reshape(count, *item_shape)


def _read_part(folder: Path, part: str) -> tuple[autoflow.Tensor, autoflow.Tensor]:
    images = read_idx(folder, f"{part}-images-idx3-ubyte", (28, 28))
    labels = read_idx(folder, f"{part}-labels-idx1-ubyte", ())
    if len(labels) != len(images) or labels.max() > 9:
        raise ValueError(f"the {part} files in {folder} do not give one label from 0 to 9 for each image")
    return autoflow.tensor(images[:, None], autoflow.float32).div_(255), autoflow.tensor(labels, autoflow.int64)


def load(folder: Path = SAMPLE) -> list[tuple[autoflow.Tensor, autoflow.Tensor]]:
    """The training pair and the test pair: images of shape (n, 1, 28, 28) from 0 to 1, and labels.

    A missing or damaged file ends the program with a message.
    """
    try:
        return [_read_part(folder, part) for part in ("train", "t10k")]
    except ValueError as error:
        raise SystemExit(f"error: {error}") from None
