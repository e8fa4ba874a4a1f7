"""An epoch of `fit` beside one of a bare `jit` loop, on a 784-256-128-10 network with Adam and batches of 128."""

import statistics
import time

import autoflow
from autoflow import nn

SAMPLES, BATCH, ROUNDS = 60_000, 128, 9


def main() -> None:
    autoflow.manual_seed(0)
    x, y = autoflow.randn(SAMPLES, 784), autoflow.randint(10, (SAMPLES,))
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = autoflow.optim.Adam(model.parameters())

    @autoflow.jit
    def step(inputs: autoflow.Tensor, labels: autoflow.Tensor) -> autoflow.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    epochs = {
        "bare loop, shuffled": lambda: [
            step(x[rows], y[rows]).item() for rows in autoflow.randperm(SAMPLES).split(BATCH)
        ],
        "bare loop, in order": lambda: [
            step(*pair).item() for pair in zip(x.split(BATCH), y.split(BATCH), strict=True)
        ],
        "fit, shuffled": lambda: autoflow.fit(
            model, nn.functional.cross_entropy, optimizer, (x, y), epochs=1, batch_size=BATCH, progress=False
        ),
    }
    seconds: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(ROUNDS):
        for name, epoch in epochs.items():
            start = time.perf_counter()
            epoch()
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratio = statistics.median(ours / bare for ours, bare in zip(times, seconds["bare loop, shuffled"], strict=True))
        print(f"{name:20} {statistics.median(times) * 1e3:7.1f} ms an epoch  {ratio:.3f}x")


if __name__ == "__main__":
    main()
