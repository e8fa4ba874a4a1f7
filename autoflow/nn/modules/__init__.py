"""PyTorch's `nn.modules`, which has all that `nn` has. `autoflow.utils.import_paths` adds its files."""

from typing import Any

from autoflow import nn
from autoflow.nn.modules import utils


def __getattr__(name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(nn, name)
