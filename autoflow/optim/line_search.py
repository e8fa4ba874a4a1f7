"""A step length that meets the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright (2006).

The safeguards on each trial length are those of Mark Schmidt's minFunc, as in PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from autoflow.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """The objective at some length along a direction."""

    length: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """Where, within bounds, the cubic through two trials is lowest. Their middle, if it has no minimum."""
    left, right = (first, second) if first.length <= second.length else (second, first)
    width = right.length - left.length
    if not width:
        return (least + most) / 2
    bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
    discriminant = bend * bend - left.slope * right.slope
    # NaN stands for no minimum, as it does when a loss is NaN.
    root = math.sqrt(discriminant) if 0 <= discriminant < math.inf else math.nan
    divisor = right.slope - left.slope + 2 * root
    length = right.length - width * (right.slope + root - bend) / divisor if divisor else math.nan
    return (least + most) / 2 if math.isnan(length) else min(max(length, least), most)


class StrongWolfe:
    """One search from `start`, with at most `budget` trials after the first, to within `resolution` of length."""

    def __init__(self, evaluate: Callable[[float], Trial], start: Trial, budget: int, resolution: float) -> None:
        self._evaluate, self._start, self._budget, self._resolution = evaluate, start, budget, resolution

    def _try(self, length: float) -> Trial:
        self._budget -= 1
        return self._evaluate(length)

    def _falls_enough(self, trial: Trial) -> bool:
        """False for a loss of NaN too, so the search backs away from one."""
        return trial.loss <= self._start.loss + _DECREASE * trial.length * self._start.slope

    def _is_flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def search(self, length: float) -> Trial:
        """Lengthen the step until it is good, or a good one lies between it and the last."""
        previous, trial, extensions = self._start, self._evaluate(length), 0
        while self._budget > 0:
            if not self._falls_enough(trial) or (extensions > 1 and trial.loss >= previous.loss):
                return self._narrow(previous, trial)
            if self._is_flat(trial):
                return trial
            if trial.slope >= 0:
                return self._narrow(previous, trial)
            least = trial.length + 0.01 * (trial.length - previous.length)
            previous, trial = trial, self._try(_cubic_minimum(previous, trial, least, 10 * trial.length))
            extensions += 1
        return trial if trial.loss < self._start.loss else self._start

    def _narrow(self, best: Trial, other: Trial) -> Trial:
        """Shrink the bracket between two trials, keeping the lower loss at one end and a good step inside."""
        if other.loss < best.loss:
            best, other = other, best
        crept = False
        while self._budget > 0 and abs(best.length - other.length) >= self._resolution:
            least, most = sorted((best.length, other.length))
            length, margin = _cubic_minimum(best, other, least, most), 0.1 * (most - least)
            inside = min(max(length, least + margin), most - margin)
            if crept or not least < length < most:  # twice in a row near an end is too little progress
                length = inside
            crept = length != inside
            trial = self._try(length)
            if not self._falls_enough(trial) or trial.loss >= best.loss:
                best, other = (trial, best) if trial.loss < best.loss else (best, trial)
            elif self._is_flat(trial):
                return trial
            elif trial.slope * (other.length - best.length) >= 0:  # the loss rises toward the other end
                best, other = trial, best
            else:
                best = trial
        return best
