"""A cache whose look-ups cost no more than a dict's."""

from __future__ import annotations

import itertools
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

PLAN_WEIGHT = 800
"""Where plans are weighed by their operands: what even the smallest counts as."""


class BoundedCache(dict[Key, Value]):
    """A dict that forgets its older half when its entries' total weight passes `limit`."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit, self.weight = limit, 0

    def store(self, key: Key, value: Value, weight: int = 1) -> Value:
        if self.weight + weight > self.limit:
            for old in list(itertools.islice(self, (len(self) + 1) // 2)):
                self.pop(old, None)
            self.weight //= 2
        self.weight += weight
        self[key] = value
        return value
