"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]], total: Sequence[str], alignments: str) -> str:
    """Columns, each aligned by its `<` or `>`, with rules under the header and over the total."""
    widths = [max(map(len, column)) for column in zip(header, *rows, total, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)).rstrip()
        for row in (header, rule, *rows, rule, total)
    )
