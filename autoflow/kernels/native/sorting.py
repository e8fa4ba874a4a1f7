"""The few lowest keys of each row, by insertion."""

from autoflow.kernels.native.compilation import Words, kernel


@kernel
def lowest(begin: int, end: int, scratch: Words, out: Words, keys: Words, size: int, count: int) -> int:
    """The positions of the `count` lowest of `size` keys, in order; of equal keys the earlier. One item is a row."""
    for item in range(begin, end):
        row, best, worst = keys + item * size, out + item * count, 0
        for position in range(size):
            key = row[position]
            if position < count or key < worst:
                last = min(position, count - 1)
                place = last
                while place and row[best[place - 1]] > key:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = position
                worst = row[best[last]]
    return 0
