"""The record of a training run."""

from __future__ import annotations

import csv
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from autoflow.distributed import current_group
from autoflow.plot import Destination
from autoflow.training.curves import compare_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class History:
    """What `fit` measured. `history["validation_loss"]` is that column of `epochs`."""

    monitor: str = "loss"
    """The column that says which epoch is best."""
    mode: str = "min"
    epochs: list[dict[str, float]] = field(default_factory=list)
    """For each epoch: `epoch` and `step` so far, `loss`, the metrics, their `validation_` twins, and `lr`."""
    losses: list[float] = field(default_factory=list)
    """The training loss at every step."""
    rates: list[float] = field(default_factory=list)
    """The first group's learning rate at every step."""

    def keys(self) -> list[str]:
        """The names of the columns."""
        return list(self.epochs[0]) if self.epochs else []

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> list[float]:
        if self.epochs and name not in self:
            raise KeyError(f"History: there is no {name!r}, only {self.keys()}")
        return [row[name] for row in self.epochs]

    def __len__(self) -> int:
        return len(self.epochs)

    @property
    def best_epoch(self) -> int:
        """The first epoch with the best value of `monitor`, counted from 1. It is 0 while there is none."""
        sign = 1 if self.mode == "min" else -1
        scores = [(sign * value, epoch) for epoch, value in enumerate(self[self.monitor], 1) if not math.isnan(value)]
        return min(scores, default=(0, 0))[1]

    def plot(self, path: Destination = None) -> Figure:
        """Draw the losses with the best epoch marked, and panels of the metrics and the learning rate."""
        return compare_runs({"": self}, path)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each epoch. Of several ranks, only rank 0 writes."""
        if not current_group().rank:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with open(path, "w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, self.keys())
                writer.writeheader()
                writer.writerows(self.epochs)

    def __repr__(self) -> str:
        last = "".join(f", {name}={self.epochs[-1][name]:.4g}" for name in self.keys()[2:])
        return f"History({len(self)} epochs, best_epoch={self.best_epoch}{last})"
