"""Memory stays flat, and sizes past 32 bits or past the machine are handled."""

import os

import numpy as np
import pytest

import autoflow as af

needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads resident memory from /proc")
MEASURING = """
    import os
    import autoflow as af

    def megabytes():
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    model = af.nn.Linear(64, 64)
    optimizer = af.optim.SGD(model.parameters(), lr=1e-4)

    def eager(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    jit = af.jit(eager)
"""


@needs_proc
@pytest.mark.parametrize("step", ["eager", "jit"])
def test_memory_is_flat_over_many_steps(python, step):
    program = f"""
    x = af.ones(2, 64)
    for count in range(31_000):
        {step}(x)
        before = megabytes() if count == 1000 else before if count > 1000 else 0
    print(megabytes() - before)
    """
    assert float(python(MEASURING + program)) < 1


@needs_proc
@pytest.mark.parametrize("step", ["eager", "jit"])
def test_memory_is_bounded_over_many_shapes(python, step):
    program = f"""
    for rows in range(1, 1101):
        for _ in range(2):
            {step}(af.ones(rows, 64))
        before = megabytes() if rows == 100 else before if rows > 100 else 0
    print(megabytes() - before)
    """
    assert float(python(MEASURING + program)) < 64


@needs_proc
def test_memory_is_bounded_over_programs_that_never_repeat(python):
    program = """
    @af.jit
    def step(x, route):
        for choice in route:
            x = x.tanh() if choice == "1" else -x
        x.sum().backward()

    x = af.ones(3, requires_grad=True)
    for count in range(2000):
        step(x, f"{count:011b}")
        before = megabytes() if count == 800 else before if count > 800 else 0
    print(megabytes() - before)
    """
    assert float(python(MEASURING + program)) < 4


@needs_proc
def test_recycled_buffers_follow_the_peak_in_use(python):
    program = """
    before = megabytes()
    for size in range(1, 61):
        af.ones(size << 18)
    print(megabytes() - before)
    """
    assert float(python(MEASURING + program)) < 64 + 2 * 60


@pytest.mark.parametrize(
    "ask",
    [
        lambda: af.empty(10**15),
        lambda: af.zeros(10**10, 10**10),
        lambda: af.ones(1).expand(10**8, 10**8) + 1,
        lambda: af.ones(1).expand(10**8, 1) @ af.ones(1).expand(1, 10**8),
    ],
)
def test_an_impossible_allocation_raises(ask):
    for call in (ask, af.jit(ask)):
        with pytest.raises(MemoryError, match="cannot allocate"):
            call()
    assert af.ones(3).sum().item() == 3


def test_indices_beyond_32_bits(either_way):
    """Untouched pages of the array take no memory."""
    array = np.zeros((5, 2**30 + 3), np.uint8)
    x, far = af.from_numpy(array), 2**32 + 50
    flat = x.view(-1)

    @either_way
    def _():
        x[:, -1] = af.arange(1, 6)
        flat[far : far + 2] = 7
        flat[[far + 2, 2**31 + 100]] = af.tensor([8, 9], dtype=af.uint8)
        assert array[:, -1].tolist() == x[:, -1].clone().tolist() == [1, 2, 3, 4, 5]
        assert flat[[far + 1, far + 2, 2**31 + 100, -1]].tolist() == [7, 8, 9, 5]
        assert x[[4, 2], [-1, 94]].tolist() == [5, 9]


def test_loops_beyond_31_bits():
    array = np.zeros(2**31 + 77, np.uint8)
    array[[5, 2**31 + 70]] = 1, 2
    x = af.from_numpy(array)
    assert (x.sum().item(), x.amax().item()) == (3, 2)
    assert af.ones(1, dtype=af.uint8).expand(2**31 + 77).sum().item() == 2**31 + 77
