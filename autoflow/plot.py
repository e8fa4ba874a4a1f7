"""Pictures of training. They need no display, and matplotlib is imported on first use."""

from __future__ import annotations

import functools
import io
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from autoflow.core.tensor import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

Destination = str | os.PathLike[str] | None

_MOST_POINTS = 4000
_FEW_POINTS = 25
"""A curve of up to this many points is drawn as it is, with a marker on each."""
_MOST_CROSSES = 100
_LEGEND_ROWS, _LEGEND_CHARACTERS = 6, 70
"""What fits in a legend inside the axes, and across a figure."""
_AXIS_CHARACTERS = 18


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches, which pyplot does not keep alive and a notebook can show."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    vars(figure)["_repr_png_"] = functools.partial(as_png, figure)
    return figure


def as_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def save(figure: Figure, path: Destination) -> Figure:
    """Write a figure to `path`, if there is one, in the format of its suffix. Missing folders are made."""
    if path is not None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    return figure


def _numbers(name: object, values: Any) -> np.ndarray:
    try:
        if isinstance(values, Tensor):
            values = values.detach().double()
        elif not hasattr(values, "__array__"):
            values = [value.item() if isinstance(value, Tensor) else value for value in values]
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"loss_curves: {name!r} is not a sequence of numbers: {error}") from None
    if numbers.ndim != 1:
        raise ValueError(f"loss_curves: {name!r} has shape {numbers.shape}: give one number per step")
    return numbers


def _smoothed(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centred moving mean over a fortieth of the curve, narrower at the start, where a loss falls fast."""
    finite = np.isfinite(values)
    centres = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS // 2)).round().astype(int)
    reaches = np.minimum(max(2, finite.sum() // 80), centres // 2)
    windows = [slice(centre - reach, centre + reach + 1) for centre, reach in zip(centres, reaches, strict=True)]
    means = [values[w].mean(where=finite[w]) if finite[c] else np.nan for c, w in zip(centres, windows, strict=True)]
    return steps[centres], np.array(means)


def _thinned(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends, and the lowest and the highest point of each short run, so that no spike is lost."""
    if len(values) <= _MOST_POINTS:
        return steps, values
    run = -(-2 * len(values) // _MOST_POINTS)
    runs = np.pad(values, (0, -len(values) % run), "edge").reshape(-1, run)
    finite, starts = np.isfinite(runs), np.arange(len(runs)) * run
    lows, highs = np.where(finite, runs, np.inf).argmin(1), np.where(finite, runs, -np.inf).argmax(1)
    kept = np.unique(np.concatenate([[0, len(values) - 1], starts + lows, starts + highs]))
    return steps[kept], values[kept]


def _cross_out(ax: Axes, steps: np.ndarray, values: np.ndarray, color: Any) -> None:
    """Mark NaNs and infinities along the top edge. Left out, they would make a run that diverged look merely short."""
    (places,) = np.nonzero(~np.isfinite(values))
    if len(places):
        _, firsts = np.unique(places * _MOST_CROSSES // len(values), return_index=True)
        marks = steps[places[firsts]]
        ax.plot(marks, np.ones(len(marks)), "x", color=color, transform=ax.get_xaxis_transform(), clip_on=False)


def draw_curve(ax: Axes, steps: np.ndarray, values: np.ndarray, *, smooth: bool = True, **style: Any) -> Line2D:
    """Draw one curve, and return its main line. A long one is faint under its moving mean."""
    if len(values) <= _FEW_POINTS or not smooth:
        marker = "o" if len(values) <= _FEW_POINTS else ""
        (line,) = ax.plot(*_thinned(steps, values), marker=marker, markersize=4, **style)
    else:
        (raw,) = ax.plot(*_thinned(steps, values), alpha=0.25, linewidth=0.8, color=style.pop("color", None))
        (line,) = ax.plot(*_smoothed(steps, values), zorder=2.1, color=raw.get_color(), **style)
    _cross_out(ax, steps, values, line.get_color())
    return line


def label_axes(ax: Axes, x: str, y: str) -> None:
    """Name the axes. Names are shown as they are, dollar signs included."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(textwrap.fill(y, _AXIS_CHARACTERS), parse_math=False)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(ax: Axes, lines: Sequence[Line2D], figure: Figure | None = None) -> None:
    """Name the lines, leading underscores included. Given a `figure`, a large legend goes in new room at its foot."""
    names = [textwrap.fill(str(line.get_label()), _LEGEND_CHARACTERS - 10) for line in lines]
    columns = _LEGEND_CHARACTERS // (5 + max(len(row) for name in names for row in name.split("\n")))
    if len(names) <= _LEGEND_ROWS and columns > 1:
        figure = None
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns} if figure else {}
    legend = (figure or ax).legend(lines, [""] * len(lines), frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
    if figure:
        figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def tick_whole_numbers(ax: Axes) -> None:
    ax.locator_params("x", integer=True, min_n_ticks=1)


def choose_scale(ax: Axes) -> None:
    """Use a logarithmic axis for positive values that span more than a factor of 100."""
    low, high = ax.dataLim.intervaly
    if 0 < 100 * low < high:
        ax.set_yscale("log")


def loss_curves(curves: Mapping[str, Any], path: Destination = None, ax: Axes | None = None) -> Figure:
    """Plot named sequences of losses against the step, raw and smoothed, and return the Figure.

    A curve that is itself a mapping gives its own steps: `{"train": losses, "validation": {100: 0.9, 200: 0.7}}`.
    The picture is drawn on `ax` if that is given, and saved to `path` if that is.
    """
    if not isinstance(curves, Mapping):
        raise TypeError(f"loss_curves: expected a mapping such as {{'train': losses}}, got {type(curves).__name__}")
    if not curves:
        raise ValueError("loss_curves: there are no curves to draw")
    points = {}
    for name, curve in curves.items():
        values = _numbers(name, curve.values() if isinstance(curve, Mapping) else curve)
        points[name] = _numbers(name, curve.keys()) if isinstance(curve, Mapping) else np.arange(len(values)), values
    axes = ax or new_figure(7, 4.2).subplots()
    figure: Any = axes.figure.figure  # the whole figure, also for axes in a subfigure
    add_legend(axes, [draw_curve(axes, *points[name], label=str(name)) for name in points], None if ax else figure)
    label_axes(axes, "step", "loss")
    choose_scale(axes)
    if ax is None:
        tick_whole_numbers(axes)
    return save(figure, path)


__all__ = ["loss_curves"]
