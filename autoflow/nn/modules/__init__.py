"""PyTorch's `nn.modules`, through which programs import base classes: `nn.modules.batchnorm._BatchNorm`."""

import importlib
import sys

from autoflow.nn.module import Module
from autoflow.nn.modules import utils

_FILES = {name: name for name in ("activation", "dropout", "linear", "loss", "module", "normalization", "transformer")}
_FILES |= {"batchnorm": "normalization", "container": "containers", "conv": "convolution", "rnn": "recurrent"}

for _theirs, _ours in _FILES.items():
    globals()[_theirs] = sys.modules[f"{__name__}.{_theirs}"] = importlib.import_module(f"autoflow.nn.{_ours}")

__all__ = ["Module"]
