"""Dropout layers. They act in training only."""

from typing import Any

from autoflow.nn.stateless import Stateless
from autoflow.ops import dropout


class _Dropout(Stateless):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        dropout.require_probability(self.p)


class Dropout(_Dropout, of=dropout.dropout):
    """Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p)."""


class Dropout1d(_Dropout, of=dropout.dropout1d):
    """Dropout of whole channels of (N, C, L)."""


class Dropout2d(_Dropout, of=dropout.dropout2d):
    """Dropout of whole channels of (N, C, H, W)."""


class Dropout3d(_Dropout, of=dropout.dropout3d):
    """Dropout of whole channels of (N, C, D, H, W)."""


class AlphaDropout(_Dropout, of=dropout.alpha_dropout):
    """The dropout that keeps the mean and variance of SELU's results."""


__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]
