"""The modules that programs import from in PyTorch, as other names for the files that have those things here."""

import importlib
import re
import sys

from autoflow import distributions

_PATHS = {
    "autograd.variable": "autograd.attributes",
    "nn.modules.activation": "nn.activation",
    "nn.modules.batchnorm": "nn.normalization",
    "nn.modules.container": "nn.containers",
    "nn.modules.conv": "nn.convolution",
    "nn.modules.dropout": "nn.dropout",
    "nn.modules.flatten": "nn.linear",
    "nn.modules.instancenorm": "nn.normalization",
    "nn.modules.linear": "nn.linear",
    "nn.modules.loss": "nn.loss",
    "nn.modules.module": "nn.module",
    "nn.modules.normalization": "nn.normalization",
    "nn.modules.padding": "nn.images",
    "nn.modules.pooling": "nn.pooling",
    "nn.modules.rnn": "nn.recurrent",
    "nn.modules.sparse": "nn.embedding",
    "nn.modules.transformer": "nn.transformer",
    "nn.modules.upsampling": "nn.images",
    "nn.parallel": "nn.containers",
    "nn.utils.spectral_norm": "nn.utils.norm_hooks",
    "nn.utils.weight_norm": "nn.utils.norm_hooks",
    "optim.adadelta": "optim.adaptive",
    "optim.adagrad": "optim.adaptive",
    "optim.adamw": "optim.adam",
    "optim.rmsprop": "optim.adaptive",
    "utils.data._utils": "utils.data",
    "utils.data._utils.collate": "utils.data.collation",
}


def _alias(path: str, target: str) -> None:
    module = sys.modules[f"autoflow.{path}"] = importlib.import_module(target)
    parent, _, name = f"autoflow.{path}".rpartition(".")
    vars(sys.modules[parent]).setdefault(name, module)  # `nn.utils.weight_norm` stays a function


for _path, _target in _PATHS.items():
    _alias(_path, f"autoflow.{_target}")

# Each distribution has a module of its own there: `distributions.log_normal` has `LogNormal`.
for _name, _class in list(vars(distributions).items()):
    if isinstance(_class, type) and issubclass(_class, distributions.Distribution):
        _file = "studentT" if _name == "StudentT" else re.sub("(?<=.)(?=[A-Z])", "_", _name).lower()
        _alias(f"distributions.{_file}", _class.__module__)
