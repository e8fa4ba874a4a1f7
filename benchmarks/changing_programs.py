"""Training steps whose structure never repeats, under `jit` beside eager. `jit` should stay within 1.3x."""

import random
import statistics
import time
from collections.abc import Callable, Iterator

import autoflow
from autoflow import Tensor, nn

DEPTH, STEPS, ROUNDS = 12, 20, 15
SIZES = [(8, 16), (64, 128), (128, 256)]
"""Rows and features."""
ACTIVATIONS = [autoflow.tanh, autoflow.relu, autoflow.sigmoid, nn.functional.gelu]

Route = list[tuple[nn.Module, Callable[[Tensor], Tensor]]]


def routes(layers: nn.ModuleList) -> Iterator[Route]:
    """Of 16 choices at each depth, so that none comes twice."""
    draws = random.Random(0)
    while True:
        yield [(draws.choice(list(layers)), draws.choice(ACTIVATIONS)) for _ in range(DEPTH)]


def compare(rows: int, features: int) -> None:
    layers = nn.ModuleList(nn.Linear(features, features) for _ in range(4))
    optimizer = autoflow.optim.SGD(layers.parameters(), lr=1e-3)
    batch, fresh = autoflow.randn(rows, features), routes(layers)

    def step(x: Tensor, route: Route) -> None:
        optimizer.zero_grad()
        for layer, activation in route:
            x = activation(layer(x))
        x.square().mean().backward()
        optimizer.step()

    def seconds(run: Callable[[Tensor, Route], None]) -> float:
        chosen, start = [next(fresh) for _ in range(STEPS)], time.perf_counter()
        for route in chosen:
            run(batch, route)
        return (time.perf_counter() - start) / STEPS

    jitted = autoflow.jit(step)
    _, *pairs = [(seconds(step), seconds(jitted)) for _ in range(1 + ROUNDS)]  # the first round loads the kernels
    eager, deferred = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(second / first for first, second in pairs)
    print(f"{rows:4} x {features:<4} eager {eager * 1e3:7.2f} ms   jit {deferred * 1e3:7.2f} ms   {ratio:.2f}x")


if __name__ == "__main__":
    autoflow.manual_seed(0)
    for size in SIZES:
        compare(*size)
