"""The progress bar of `fit`."""

from __future__ import annotations

import sys

from autoflow.training.history import History


class Progress:
    """Shows the epoch, the recent loss, the last validation and the time left. It costs little when it is hidden."""

    def __init__(self, history: History, epochs: int, steps_per_epoch: int | None, shown: bool | None) -> None:
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

        if shown is None:
            shown = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._history, self._epochs, self._scores = history, epochs, ""
        done = len(history.losses)
        total = steps_per_epoch and done + max(0, epochs - len(history)) * steps_per_epoch
        self._bar = tqdm(total=total, initial=done, unit="step", disable=not shown, dynamic_ncols=True)
        self._describe()

    def _describe(self) -> None:
        recent, epoch = self._history.losses[-20:], min(len(self._history) + 1, self._epochs)
        self._bar.set_description(f"epoch {epoch}/{self._epochs}", refresh=False)
        self._bar.set_postfix_str(
            f"loss {sum(recent) / len(recent):.4g}{self._scores}" if recent else "", refresh=False
        )

    def step(self) -> None:
        if self._bar.update():  # it was drawn just now
            self._describe()

    def validated(self, scores: dict[str, float]) -> None:
        self._scores = ", validation" + "".join(f" {name} {value:.4g}" for name, value in scores.items())
        self._describe()

    def close(self) -> None:
        self._bar.close()
