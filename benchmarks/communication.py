"""The share of a data-parallel step that goes to communication: mpiexec -n 2 python benchmarks/communication.py

The figures for several hosts are a projection, from the measured step and a model of the network.
"""

import contextlib
import math
import statistics
import time

import autoflow
from autoflow import nn

LATENCY_SECONDS, BYTES_PER_SECOND = 30e-6, 25e9 / 8
"""Assumed: 25-gigabit Ethernet."""


def workloads() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    """Each model, and the shape of one rank's batch."""
    mlp = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    cnn = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(),
        nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip
    return {"mlp": (mlp, (128, 784)), "cnn": (cnn, (64, 1, 28, 28))}


def measure(group: autoflow.distributed.Group, model: nn.Module, shape: tuple[int, ...]) -> list[float]:
    """The median seconds of a step with no averaging, of one with it, and of the all-reduce in that."""
    x, y, optimizer = autoflow.randn(shape), autoflow.randint(10, shape[:1]), autoflow.optim.Adam(model.parameters())
    synchronizer = autoflow.distributed.synchronize(model, optimizer)

    @autoflow.jit
    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    def timed(context: contextlib.AbstractContextManager[None]) -> float:
        group.barrier()
        with context:
            start = time.perf_counter()
            step()
            return time.perf_counter() - start

    rounds = []
    for _ in range(100):
        group.seconds = 0.0
        rounds.append((timed(synchronizer.no_sync()), timed(contextlib.nullcontext()), group.seconds))
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def network_seconds(nbytes: int, hosts: int) -> float:
    """An all-reduce by halving and doubling, after the small one that checks that the ranks are in step."""
    return 3 * math.log2(hosts) * LATENCY_SECONDS + 2 * (hosts - 1) / hosts * nbytes / BYTES_PER_SECOND


def main() -> None:
    group = autoflow.distributed.init()
    for name, (model, shape) in workloads().items():
        alone, together, reducing = measure(group, model, shape)
        nbytes = sum(parameter.nbytes for parameter in model.parameters())
        if group.rank == 0:
            print(f"{name}, {nbytes / 1e6:.2f} MB of gradients: {alone * 1e3:.2f} ms a step with no averaging")
            print(f"  {reducing * 1e3:.2f} ms of a step is in MPI, with {autoflow.get_num_threads()} thread(s) a rank")
            steps = {f"measured on {group.size} rank(s)": together}
            steps |= {f"projected for {hosts} hosts": together + network_seconds(nbytes, hosts) for hosts in (8, 64)}
            for label, seconds in steps.items():
                print(f"  {label}: {seconds * 1e3:.2f} ms, {1 - alone / seconds:.0%} of it packing and communication")


if __name__ == "__main__":
    main()
