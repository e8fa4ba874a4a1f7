"""The machine's peak in float32: the register tile alone, on data in the first-level cache, on every core at once."""

from __future__ import annotations

import concurrent.futures
import ctypes
import time

import numpy as np

import autoflow as af
from autoflow.kernels import target, tile

ROWS, DEPTH, CALLS = 9600, 128, 400


def one_core(_: int) -> float:
    shape, dtype = tile.TILES[0], np.dtype("float32")
    width = shape.vectors * target.VECTOR_BYTES // dtype.itemsize
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 12)(tile.address_of(shape, dtype))
    a, b, c = (af.rand(size).numpy() for size in (DEPTH, DEPTH * width, width))
    same_row, steps = np.zeros(ROWS, np.int64), np.arange(DEPTH) * dtype.itemsize
    a_at, rows_at, steps_at, b_at, c_at = (array.ctypes.data for array in (a, same_row, steps, b, c))
    seconds = []
    for _ in range(CALLS):
        start = time.perf_counter()
        run(a_at, rows_at, steps_at, DEPTH, b_at, DEPTH, c_at, rows_at, ROWS, width, 0, 0)
        seconds.append(time.perf_counter() - start)
    return 2 * ROWS * DEPTH * width / float(np.median(seconds)) / 1e9


if __name__ == "__main__":
    threads = af.get_num_threads()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        print(f"{sum(pool.map(one_core, range(threads))):.0f} GFLOP/s on {threads} threads of {target.CPU}")
