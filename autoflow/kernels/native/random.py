"""Taking a stretch of a random generator's stream."""

from autoflow.kernels.native.compilation import Words, kernel
from autoflow.kernels.native.simd import atomic_add


@kernel
def claim(begin: int, end: int, scratch: Words, start: Words, counter: Words, distance: int) -> int:
    """Move the counter on, and note where it was. That is one step, so two threads never get the same stretch."""
    start[0] = atomic_add(counter, distance)
    return 0
