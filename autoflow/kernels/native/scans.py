"""First-order linear recurrences along the middle axis of contiguous (outer, size, inner) arrays."""

from autoflow.kernels.native.compilation import Elements, Words, kernel


@kernel
def recurrence(
    begin: int, end: int, scratch: Words,
    out: Elements, terms: Elements, links: Elements, linked: int, size: int, inner: int, span: int, reverse: int,
) -> int:  # fmt: skip
    """out[i] = link * out[i - 1] + terms[i], or the same from the far end. One item is `span` inner places.

    `links` has one place fewer, between each two neighbours, and is all ones unless `linked`.
    """
    spans, step = -(-inner // span), -inner if reverse else inner
    for item in range(begin, end):
        outer, left = item // spans, item % spans * span
        first = (outer * size + reverse * (size - 1)) * inner + left
        target, source = out + first, terms + first
        link = links + ((outer * (size - 1) + reverse * (size - 2)) * inner + left)
        if inner == 1:
            total = source[0] + 0  # Numba widens float32 here, so that a long sum does not drift
            target[0] = total
            for i in range(1, size):
                total = (link[(i - 1) * step] * total if linked else total) + source[i * step]
                target[i * step] = total
            continue
        width = min(span, inner - left)
        for j in range(width):
            target[j] = source[j]
        for _ in range(1, size):
            previous, target, source = target, target + step, source + step
            for j in range(width):
                target[j] = (link[j] * previous[j] if linked else previous[j]) + source[j]
            link = link + step
    return 0
