"""Pictures of one or several Histories."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from autoflow import plot
from autoflow.distributed import current_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    from autoflow.training.history import History

VALIDATION = "validation_"


def _steps_in_epochs(history: History) -> np.ndarray:
    ends = [0, *history["step"]]
    return np.interp(np.arange(1, len(history.losses) + 1), ends, np.arange(len(ends)))


def _draw_run(ax: Axes, column: str, history: History, name: str, number: int) -> list[Line2D]:
    """A run without a name is alone, and has a colour for each part. Named runs have a colour each."""
    if column not in history:
        return []
    epochs, color = np.array(history["epoch"]), f"C{number}"
    if column == "lr":
        plot.draw_curve(ax, _steps_in_epochs(history), np.array(history.rates), smooth=False, color=color, marker="")
        return []
    style: dict[str, Any] = {"color": color, "label": f"{name} train".strip()}
    if column == "loss":
        lines = [plot.draw_curve(ax, _steps_in_epochs(history), np.array(history.losses), **style)]
    else:
        lines = [plot.draw_curve(ax, epochs, np.array(history[column]), smooth=False, **style)]
    if VALIDATION + column in history:
        style = {"color": color if name else "C1", "linestyle": "--" if name else "-", "zorder": 3}
        values, label = np.array(history[VALIDATION + column]), f"{name} validation".strip()
        lines.append(plot.draw_curve(ax, epochs, values, smooth=False, label=label, **style))
    if best := history.best_epoch:
        style = {"color": style["color"], "markeredgecolor": "black", "markersize": 13, "zorder": 4}
        value = history[VALIDATION + column if VALIDATION + column in history else column][best - 1]
        lines += ax.plot(best, value, "*", label=f"{name} best: epoch {best}".strip(), **style)
    return lines


def compare_runs(runs: Mapping[str, History], path: plot.Destination = None) -> Figure:
    """Draw named Histories together: their losses, and a panel for each metric and for the learning rate.

    The Figure is returned, and saved to `path` if there is one (of several ranks, by rank 0).
    """
    if not runs or not all(map(len, runs.values())):
        raise ValueError("compare_runs: expected a mapping of names to Histories, each of at least one epoch")
    columns = dict.fromkeys(column for history in runs.values() for column in history.keys())  # noqa: SIM118
    metrics = [c for c in columns if c not in ("epoch", "step", "loss", "lr") and not c.startswith(VALIDATION)]
    heights = [3.4, *[1.8] * len(metrics), 1.2]
    figure = plot.new_figure(7.5, sum(heights) + 0.5)
    axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for ax, column in zip(axes, ["loss", *metrics, "lr"], strict=True):
        drawn = [_draw_run(ax, column, runs[name], str(name), number) for number, name in enumerate(runs)]
        legend = [line for lines in drawn for line in lines] if column == "loss" else []
        plot.label_axes(ax, *(("epoch", "learning rate") if column == "lr" else ("", column)), legend)
    plot.choose_scale(axes[0])
    axes[-1].xaxis.get_major_locator().set_params(integer=True)
    figure.align_ylabels()
    return plot.save(figure, None if current_group().rank else path)


class LiveCurve:
    """A callback for `fit` that redraws the History after each epoch: in a notebook's cell, or else at `path`."""

    def __init__(self, path: plot.Destination = None) -> None:
        self.path = path
        self._display: Any = None
        if path is None:
            try:
                from IPython.display import DisplayHandle  # type: ignore[import-not-found, unused-ignore]
            except ImportError as error:
                raise ImportError("LiveCurve: there is no IPython to draw in: give the path of a picture") from error
            self._display = DisplayHandle()
        self._shown: History | None = None

    def __call__(self, history: History) -> None:
        figure = history.plot(self.path)
        if self._display is not None:
            show = self._display.update if self._shown is history else self._display.display
            show({"image/png": plot.as_png(figure)}, raw=True)
            self._shown = history
