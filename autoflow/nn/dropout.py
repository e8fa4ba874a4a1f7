"""Dropout layers."""

from typing import Any

from autoflow.nn.stateless import Stateless
from autoflow.ops import activations


class Dropout(Stateless, of=activations.dropout):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        activations.require_probability(self.p)


__all__ = ["Dropout"]
