"""Everything that the rest of a run depends on, in one file."""

from __future__ import annotations

import copy
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autoflow.checkpoint import load, save
from autoflow.distributed import Group
from autoflow.ops.random import Generator
from autoflow.training.history import History


class Checkpoint:
    """Saves and restores named `parts` that have a `state_dict`, the History, and every random stream.

    Only rank 0 touches the file, so the ranks need no shared disk.
    """

    def __init__(
        self, path: str | os.PathLike[str], parts: Mapping[str, Any], generators: Sequence[Generator], group: Group
    ) -> None:
        self.path, self.parts, self.generators, self.group = Path(path), parts, generators, group
        if not group.rank:
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def _states(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts.items()} | {
            "generators": [generator.get_state() for generator in self.generators],
            "numpy": np.random.get_state(),
            "python": random.getstate(),
        }

    def _take_up(self, states: Mapping[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(states[name])
        for generator, state in zip(self.generators, states["generators"], strict=True):
            generator.set_state(state)
        np.random.set_state(states["numpy"])
        random.setstate(states["python"])

    def save(self, history: History, best: Mapping[str, Any] | None) -> None:
        if not self.group.rank:
            record = {"epochs": history.epochs, "losses": np.array(history.losses), "rates": np.array(history.rates)}
            save(self._states() | {"history": record, "best": best}, self.path)

    def restore(self, history: History, columns: Sequence[str]) -> Mapping[str, Any] | None:
        """Go back to the saved epoch, if there is a file. Return the best weights that were kept with it."""
        is_found = not self.group.rank and self.path.exists()
        if not self.group.broadcast(is_found):
            return None
        before, saved = copy.deepcopy(self._states()), self.group.broadcast(load(self.path) if is_found else None)
        try:
            if not isinstance(saved, dict) or saved.keys() != {*before, "history", "best"}:
                raise ValueError(f"it is not what fit saves for a run with {', '.join(self.parts)}")
            if (theirs := list(saved["history"]["epochs"][0])) != list(columns):
                raise ValueError(f"it measured {theirs}, and this run measures {list(columns)}")
            self._take_up(saved)
        except (ValueError, RuntimeError) as error:
            self._take_up(before)
            raise ValueError(f"fit: cannot resume from {self.path}: {error}. Delete it, or give another path") from None
        record = saved["history"]
        history.epochs = record["epochs"]
        history.losses, history.rates = record["losses"].tolist(), record["rates"].tolist()
        return saved["best"]
