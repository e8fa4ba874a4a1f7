"""A Module's tensors by name: reading them out, and loading them back."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from autoflow.autograd.modes import no_grad
from autoflow.core import dtypes
from autoflow.core.tensor import Tensor
from autoflow.hot import hot

if TYPE_CHECKING:
    from autoflow.nn.module import Module


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def entries(root: Module) -> Iterator[tuple[str, Tensor]]:
    """The tensors of a `state_dict`. A tied one comes under each of its names."""
    for path, module in root.named_modules(remove_duplicate=False):
        if hasattr(type(module), "get_extra_state"):
            warnings.warn(f"state_dict: {type(module).__name__}'s extra state is left out: use a buffer", stacklevel=3)
        for name, persistent in (*module._member_names["parameter"].items(), *module._member_names["buffer"].items()):
            if persistent and (tensor := getattr(module, name)) is not None:
                yield joined(path, name), tensor


def _same(first: Tensor, second: Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _conflicts(targets: Mapping[str, Tensor], values: Mapping[str, Tensor], assign: bool) -> Iterator[str]:
    first_names: dict[int, str] = {}
    for name, target in targets.items():
        value = values[name]
        if not isinstance(value, Tensor):
            yield f"{name} is a {type(value).__name__}, not a tensor"
        elif value.shape != target.shape:
            yield f"{name} has shape {tuple(value.shape)} but must have {tuple(target.shape)}"
        elif value.dtype is dtypes.string or (assign and target.requires_grad and not value.is_floating_point()):
            yield f"{name} is {value.dtype} but must be like {target.dtype}"
        elif (first := first_names.setdefault(id(target), name)) != name and not _same(value, values[first]):
            yield f"{first} and {name} are tied but were given different values"


def load(module: Module, values: Mapping[str, Tensor], strict: bool, assign: bool) -> IncompatibleKeys:
    targets = dict(entries(module))
    # Older checkpoints lack batch norm's counter.
    missing = [name for name in targets if name not in values and not name.endswith("num_batches_tracked")]
    keys = IncompatibleKeys(missing, [name for name in values if name not in targets])
    targets = {name: target for name, target in targets.items() if name in values}
    problems = list(_conflicts(targets, values, assign))
    if strict:
        for kind, names in (("missing", keys.missing_keys), ("unexpected", keys.unexpected_keys)):
            if names:
                problems.append(f"{kind} keys {names} (strict=False allows that)")
    if problems:
        raise RuntimeError(f"load_state_dict: nothing was loaded into {type(module).__name__}: {'; '.join(problems)}")
    # A value in the Module's own memory is copied first, or an earlier write could change it.
    own = {target._data.root for target in targets.values()}
    with no_grad():
        sources = {name: values[name].clone() if values[name]._data.root in own else values[name] for name in targets}
        for name, target in targets.items():
            if assign:
                target.data, target.grad = sources[name], None
            else:
                target.copy_(sources[name])
    return keys


@hot
def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool, /) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter._grad = None
        elif parameter.grad is not None:
            parameter.grad = parameter.grad.detach_().zero_()
