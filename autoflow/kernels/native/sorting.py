"""The lowest keys of each row: a few by insertion, or of a short row by counting."""

from autoflow.kernels.lanes import Lanes, where
from autoflow.kernels.native.compilation import Words, kernel
from autoflow.kernels.native.simd import lane_count, lanewise, load, splat, store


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


@lanewise
def _counted(rank: Lanes, key: Lanes, position: Lanes, other: Lanes, other_position: Lanes) -> Lanes:
    return rank + where((other < key) | ((other == key) & (other_position < position)), rank.like(1), 0)


@kernel
def ranked(begin: int, end: int, scratch: Words, out: Words, keys: Words, size: int, count: int) -> int:
    """`lowest`, with no branch on the keys: the place of each is the number that come before it."""
    positions, ranks = scratch, scratch + size
    for i in range(size):
        positions[i] = i
    for item in range(begin, end):
        row = keys + item * size
        for i in range(0, size, lane_count(keys)):
            key, position, rank = load(row + i, size - i), load(positions + i, size - i), splat(keys, 0)
            for j in range(size):
                rank = _counted(rank, key, position, splat(keys, row[j]), splat(keys, positions[j]))
            store(ranks + i, rank, size - i)
        for i in range(size):
            if ranks[i] < count:
                out[item * count + ranks[i]] = i
    return 0
