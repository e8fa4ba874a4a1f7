"""Pictures of one or several Histories."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autoflow import plot
from autoflow.distributed import current_group
from autoflow.training.metrics import STANDARD_COLUMNS, VALIDATION

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    from autoflow.training.history import History


def _steps_in_epochs(history: History) -> np.ndarray:
    ends = [0, *history["step"]]
    return np.interp(np.arange(1, len(history.losses) + 1), ends, np.arange(len(ends)))


def _draw_run(ax: Axes, column: str, history: History, color: Any, is_alone: bool) -> list[Line2D]:
    """One run in one panel: its training curve, then any validation curve, then a star at its best epoch."""
    if column == "lr":
        return [plot.draw_curve(ax, _steps_in_epochs(history), np.array(history.rates), smooth=False, color=color)]
    epochs, values = np.array(history["epoch"]), np.array(history[column])
    if column == "loss":
        lines = [plot.draw_curve(ax, _steps_in_epochs(history), np.array(history.losses), color=color, label="train")]
    else:
        lines = [plot.draw_curve(ax, epochs, values, smooth=False, color=color)]
    if VALIDATION + column in history:
        values, color = np.array(history[VALIDATION + column]), "C1" if is_alone else color
        style = {"color": color, "linestyle": "-" if is_alone else "--", "zorder": 3, "label": "validation"}
        lines.append(plot.draw_curve(ax, epochs, values, smooth=False, **style))
    if best := history.best_epoch:
        style = {"color": color, "markeredgecolor": "black", "markersize": 13, "zorder": 4}
        lines += ax.plot(best, values[best - 1], "*", label=f"best: epoch {best}", **style)
    return lines


def _colors(count: int) -> Sequence[Any]:
    """matplotlib's own ten, unless they would repeat."""
    from matplotlib import colormaps

    return [f"C{n}" for n in range(count)] if count <= 10 else list(colormaps["turbo"](np.linspace(0, 1, count)))


def _key(runs: Mapping[str, History], colors: Sequence[Any]) -> list[Line2D]:
    """The legend of named runs: a colour for each, and then what the styles mean."""
    from matplotlib.lines import Line2D

    key = [Line2D([], [], color=color, label=str(name)) for name, color in zip(runs, colors, strict=True)]
    if any(VALIDATION + "loss" in history for history in runs.values()):
        key.append(Line2D([], [], color="grey", linestyle="--", label="validation"))
    return [*key, Line2D([], [], color="grey", linestyle="", marker="*", markersize=11, label="best epoch")]


def compare_runs(runs: Mapping[str, History], path: plot.Destination = None) -> Figure:
    """Draw named Histories together: their losses, and a panel for each metric and for the learning rate.

    The Figure is returned, and saved to `path` if there is one (of several ranks, by rank 0).
    """
    if not runs or not all(map(len, runs.values())):
        raise ValueError("compare_runs: expected a mapping of names to Histories, each of at least one epoch")
    columns = dict.fromkeys(column for history in runs.values() for column in history)
    metrics = [column for column in columns if column not in STANDARD_COLUMNS and not column.startswith(VALIDATION)]
    colors, is_alone = _colors(len(runs)), list(runs) == [""]
    heights = [3.4, *[1.8] * len(metrics), 1.2]
    figure = plot.new_figure(7.5, sum(heights) + 0.5)
    axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for ax, column in zip(axes, ["loss", *metrics, "lr"], strict=True):
        for history, color in zip(runs.values(), colors, strict=True):
            lines = _draw_run(ax, column, history, color, is_alone) if column in history else []
        if column == "loss":
            plot.add_legend(ax, lines if is_alone else _key(runs, colors), figure)
        plot.label_axes(ax, *(("epoch", "learning rate") if column == "lr" else ("", column)))
    plot.choose_scale(axes[0])
    plot.tick_whole_numbers(axes[-1])
    figure.align_ylabels()
    return plot.save(figure, None if current_group().rank else path)


class LiveCurve:
    """A callback for `fit` that redraws the History after each epoch: in a notebook's cell, or else at `path`."""

    def __init__(self, path: plot.Destination = None) -> None:
        self.path = path
        if path is None and "ipykernel" not in sys.modules:
            raise RuntimeError("LiveCurve: there is no notebook to draw in: give the path of a picture")
        self._display: Any = None
        self._shown: History | None = None

    def __call__(self, history: History) -> None:
        figure = history.plot(self.path)
        if self.path is not None:
            return
        picture = {"image/png": plot.as_png(figure)}
        if self._shown is history:
            self._display.update(picture, raw=True)
        else:  # each run gets a display of its own, or its updates would redraw the earlier runs' too
            self._display = importlib.import_module("IPython.display").display(picture, raw=True, display_id=True)
            self._shown = history
