"""Pictures of training. They need no display, and matplotlib is imported on first use."""

from __future__ import annotations

import functools
import io
import os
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
    steps, values = steps[finite], values[finite]
    centres = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS // 2)).round().astype(int)
    reaches = np.minimum(max(2, len(values) // 80), centres // 2)
    return steps[centres], np.array([values[c - r : c + r + 1].mean() for c, r in zip(centres, reaches, strict=True)])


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


def draw_curve(ax: Axes, steps: np.ndarray, values: np.ndarray, *, smooth: bool = True, **style: Any) -> Line2D:
    """Draw one curve, and return its main line. A long one is faint under its moving mean."""
    if len(values) <= _FEW_POINTS or not smooth:
        style.setdefault("marker", "o" if len(values) <= _FEW_POINTS else "")
        return ax.plot(*_thinned(steps, values), markersize=4, **style)[0]
    (raw,) = ax.plot(*_thinned(steps, values), alpha=0.25, linewidth=0.8, color=style.get("color"))
    style["color"] = raw.get_color()
    return ax.plot(*_smoothed(steps, values), zorder=2.1, **style)[0]


def label_axes(ax: Axes, x: str, y: str, lines: Sequence[Line2D] = ()) -> None:
    """Name the axes and the lines. Names are shown as they are, dollar signs and leading underscores included."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    if lines:
        legend = ax.legend(lines, [""] * len(lines), frameon=False)
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False)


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
    ax = ax or new_figure(7, 4.2).subplots()
    label_axes(ax, "step", "loss", [draw_curve(ax, *points[name], label=str(name)) for name in points])
    choose_scale(ax)
    figure: Any = ax.figure.figure  # the whole figure, also for axes in a subfigure
    return save(figure, path)


__all__ = ["loss_curves"]
