"""Time every family of ops eagerly beside PyTorch, worst first.

    python benchmarks/sweep.py [part of a case's name ...] [--top N]

Each case runs small and large, contiguous and transposed, in float32 and float64, forward and with its backward pass.
The libraries take turns in processes of their own, so that neither's idle threads spin beside the other's work.
They do so case by case, and each one's best turn counts, so that a slow spell of the machine decides nothing.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

TURNS = 5
SETTLING_SECONDS = 0.012
"""Idle threads spin for some milliseconds before they sleep."""
SIDES = {"small": 24, "large": 696}
CASES: dict[str, Callable[..., Any]] = {
    "add": lambda T, a, b, i: a + b,
    "add a row": lambda T, a, b, i: a + b[0],
    "scale": lambda T, a, b, i: a * 2.5,
    "where": lambda T, a, b, i: T.where(a > 0, a, b),
    "exp": lambda T, a, b, i: a.exp(),
    "sin": lambda T, a, b, i: a.sin(),
    "tanh": lambda T, a, b, i: a.tanh(),
    "gelu": lambda T, a, b, i: T.nn.functional.gelu(a),
    "dropout": lambda T, a, b, i: T.nn.functional.dropout(a, 0.3),
    "sum": lambda T, a, b, i: a.sum(),
    "sum columns": lambda T, a, b, i: a.sum(0),
    "max rows": lambda T, a, b, i: a.max(1).values,
    "var rows": lambda T, a, b, i: a.var(1),
    "cumsum": lambda T, a, b, i: a.cumsum(1),
    "sort": lambda T, a, b, i: a.sort(1).values,
    "softmax": lambda T, a, b, i: a.softmax(1),
    "layer_norm": lambda T, a, b, i: T.nn.functional.layer_norm(a, a.shape[1:]),
    "cross_entropy": lambda T, a, b, i: T.nn.functional.cross_entropy(a, i),
    "matmul": lambda T, a, b, i: a @ b,
    "one sample": lambda T, a, b, i: T.nn.functional.linear(a[:1], b),
    "conv2d": lambda T, a, b, i: T.nn.functional.conv2d(
        a.reshape(2, 12, 24, -1), b[:12, :24].reshape(4, 12, 3, 2), padding=1
    ),
    "max_pool2d": lambda T, a, b, i: T.nn.functional.max_pool2d(a.reshape(2, 12, 12, -1), 2),
    "attention": lambda T, a, b, i: T.nn.functional.scaled_dot_product_attention(
        *[a.reshape(1, 3, -1, 24)[:, :, :256]] * 3
    ),
    "embedding": lambda T, a, b, i: T.nn.functional.embedding(i, a),
    "index": lambda T, a, b, i: a[i],
    "gather": lambda T, a, b, i: a.gather(1, i[:, None]),
    "slice": lambda T, a, b, i: a[1:, 2],
    "cat": lambda T, a, b, i: T.cat([a, b], 1),
    "transposed copy": lambda T, a, b, i: a.t().clone(memory_format=T.contiguous_format),
}


def microseconds(function: Callable[[], Any]) -> float:
    for _ in range(3):
        function()
    times, deadline = [], time.perf_counter() + 0.006
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def with_backward(T: Any, forward: Callable[[], Any], inputs: list[Any]) -> Callable[[], Any]:
    seed = T.ones_like(forward())
    return lambda: T.autograd.grad(forward(), inputs, seed, allow_unused=True)


def variants(T: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    rng = np.random.default_rng(0)
    forms = [("float32", False), ("float32", True), ("float64", False)]
    for name, size, (dtype, transposed), backward in itertools.product(CASES, SIDES, forms, (False, True)):
        side = SIDES[size]
        a, b = (T.tensor(rng.standard_normal((side, side)).astype(dtype)) for _ in range(2))
        inputs = [(a.t() if transposed else a).requires_grad_(backward), b.requires_grad_(backward)]
        forward = functools.partial(CASES[name], T, *inputs, T.tensor(rng.integers(0, side, side)))
        label = f"{name}, {size} {dtype}{', transposed' * transposed}{', backward' * backward}"
        yield label, functools.partial(with_backward, T, forward, inputs) if backward else lambda f=forward: f
    data = T.utils.data.TensorDataset(T.randn(4096, 784), T.arange(4096))
    yield "DataLoader epoch", lambda: lambda: list(T.utils.data.DataLoader(data, 64, shuffle=True))


def serve(library: str, names: list[str]) -> None:
    """Time one turn for each line of input, and print the case's label and its time."""
    for label, make in variants(importlib.import_module(library)):
        case = functools.cache(make)
        for _ in range(TURNS * any(name in label for name in names)):
            input()
            elapsed = microseconds(case())
            time.sleep(SETTLING_SECONDS)
            print(label, elapsed, sep="\t", flush=True)
    input()


def turns(library: str, names: list[str]) -> Iterator[tuple[str, float]]:
    """The labels and times of a process that works only while it is waited for."""
    command = [sys.executable, __file__, *names, "--child", library]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdin and child.stdout
        print(file=child.stdin, flush=True)
        for line in child.stdout:
            label, elapsed = line.split("\t")
            yield label, float(elapsed)
            print(file=child.stdin, flush=True)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--top", type=int, default=30, help="how many rows to print")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        serve(args.child, args.names)
        return
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    for pair in zip(turns("autoflow", args.names), turns("torch", args.names), strict=True):
        for best, (label, elapsed) in zip((ours, theirs), pair, strict=True):
            best[label] = min(elapsed, best.get(label, elapsed))
    print(f"{'case':56}{'autoflow us':>12}{'PyTorch us':>12}{'speed-up':>10}")
    for label in sorted(ours, key=lambda label: theirs[label] / ours[label])[: args.top]:
        print(f"{label:56}{ours[label]:12.1f}{theirs[label]:12.1f}{theirs[label] / ours[label]:9.2f}x")
    behind = sum(ours[label] > max(1.5 * theirs[label], theirs[label] + 2) for label in ours)
    mean = statistics.geometric_mean(theirs[label] / ours[label] for label in ours)
    print(f"geometric mean {mean:.2f}x; {behind} of {len(ours)} cases are both 1.5x and 2 us slower")


if __name__ == "__main__":
    main()
