"""The largest elements of each row, in the order of the binary heap that selects them."""

from autoflow.kernels.native.compilation import Elements, Words, helper, kernel


@helper
def _is_worse(row: Elements, first: int, second: int) -> bool:
    """Of equal elements, the later is the worse."""
    return row[first] < row[second] or (row[first] == row[second] and first > second)


@helper
def _sink(row: Elements, heap: Words, length: int, place: int, position: int) -> None:
    """Put a position in the heap at `place`, or as far below it as it belongs."""
    child = 2 * place + 1
    while child < length:
        if child + 1 < length and _is_worse(row, heap[child + 1], heap[child]):
            child += 1
        if not _is_worse(row, heap[child], position):
            break
        heap[place], place, child = heap[child], child, 2 * child + 1
    heap[place] = position


@kernel
def largest(begin: int, end: int, scratch: Words, out: Words, values: Elements, size: int, count: int) -> int:
    """The positions of the `count` largest of `size` values, the worst at the root, for 1 < count < size.

    One item is a row. It has a spare place at its end, since the heap starts with one element too many.
    """
    for item in range(begin, end):
        row, heap = values + item * size, out + item * (count + 1)
        for place in range(count, -1, -1):
            _sink(row, heap, count + 1, place, place)
        _sink(row, heap, count, 0, heap[count])
        for position in range(count + 1, size):
            if _is_worse(row, heap[0], position):
                place = count - 1
                _sink(row, heap, place, 0, heap[place])
                while place and _is_worse(row, position, heap[(place - 1) // 2]):
                    heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
                heap[place] = position
    return 0
