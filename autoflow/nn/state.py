"""A Module's tensors by name: reading them out, and loading them back."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from autoflow.autograd.modes import no_grad
from autoflow.core import dtypes
from autoflow.core.tensor import Tensor
from autoflow.hot import hot

if TYPE_CHECKING:
    from autoflow.nn.module import Module

_EXTRA = "_extra_state"
_ASSIGN = "assign_to_params_buffers"
"""Where PyTorch's `local_metadata` says that a load assigns."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _own_tensors(module: Module, prefix: str) -> dict[str, Tensor]:
    members = *module._member_names["parameter"].items(), *module._member_names["buffer"].items()
    named = {prefix + name: getattr(module, name) for name, persistent in members if persistent}
    return {key: tensor for key, tensor in named.items() if tensor is not None}


def save_own(module: Module, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for key, tensor in _own_tensors(module, prefix).items():
        destination[key] = tensor if keep_vars else tensor.detach()
    if hasattr(type(module), "get_extra_state"):
        destination[prefix + _EXTRA] = module.get_extra_state()


def _unwrapped(module: Module) -> Module:
    return vars(module).get("__wrapped__", module)


def _by_child(module: Module, values: Mapping[str, Any], prefix: str) -> dict[str | None, dict[str, Any]]:
    """The values under a prefix, by the name of the child that they are for. The rest are under None."""
    groups: dict[str | None, dict[str, Any]] = collections.defaultdict(dict)
    children = {name for name, child in module._modules.items() if child is not None}
    for key, value in values.items():
        if str(key).startswith(prefix):
            name, dot, _ = str(key).removeprefix(prefix).partition(".")
            groups[name if dot and name in children else None][key] = value
    return groups


def _misfit(target: Tensor, value: object, assign: bool) -> str | None:
    if not isinstance(value, Tensor):
        return f"is a {type(value).__name__}, not a tensor"
    if value.shape != target.shape:
        return f"has shape {tuple(value.shape)} but must have {tuple(target.shape)}"
    if value.dtype is dtypes.string or (assign and target.requires_grad and not value.is_floating_point()):
        return f"is {value.dtype} but must be like {target.dtype}"
    return None


def _check_own(
    module: Module, values: Mapping[str, Any], prefix: str, metadata: Mapping[str, Any], strict: bool,
    missing: list[str], unexpected: list[str], problems: list[str],
) -> None:  # fmt: skip
    targets = _own_tensors(module, prefix)
    for key, target in targets.items():
        if key in values and (misfit := _misfit(target, values[key], metadata.get(_ASSIGN, False))):
            problems.append(f"{key} {misfit}")
    if strict:
        wanted = dict.fromkeys([*targets, prefix + _EXTRA] if hasattr(type(module), "set_extra_state") else targets)
        # Older checkpoints lack batch norm's counter.
        missing += [key for key in wanted if key not in values and not key.endswith("num_batches_tracked")]
        unexpected += [key for key in _by_child(module, values, prefix)[None] if key not in wanted]


def load_own(module: Module, values: Mapping[str, Any], prefix: str, metadata: Mapping[str, Any], *rest: Any) -> None:
    _check_own(module, values, prefix, metadata, *rest)
    assign = metadata.get(_ASSIGN, False)
    for key, target in _own_tensors(module, prefix).items():
        if _misfit(target, values.get(key), assign) or not target.numel():  # a lazy layer's take no writes
            continue
        if assign:
            target.data, target.grad = values[key], None
        else:
            with no_grad():
                target.copy_(values[key])
    if hasattr(type(module), "set_extra_state") and prefix + _EXTRA in values:
        module.set_extra_state(values[prefix + _EXTRA])


def _same(first: Tensor, second: Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _walk(
    step: Callable[..., None], root: Module, values: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    """Call `step` as `_load_from_state_dict` on each Module, parents first, and then raise for all that was wrong."""
    keys, problems = IncompatibleKeys([], []), list[str]()
    firsts: dict[Tensor, tuple[str, Tensor]] = {}

    def visit(module: Module, given: dict[str, Any], prefix: str) -> None:
        step(module, given, prefix, {_ASSIGN: assign}, True, *keys, problems)
        for key, target in _own_tensors(module, prefix).items():
            if not _misfit(target, given.get(key), assign):
                first, value = firsts.setdefault(target, (key, given[key]))
                if first != key and not _same(value, given[key]):
                    problems.append(f"{first} and {key} are tied but were given different values")
        groups = _by_child(module, given, prefix)
        for name, child in module._modules.items():
            if child is not None:
                visit(_unwrapped(child), groups[name], f"{prefix}{name}.")

    visit(root, dict(values), "")
    for kind, names in (("missing", keys.missing_keys), ("unexpected", keys.unexpected_keys)):
        if strict and names:
            problems.append(f"{kind} keys {names} (strict=False allows that)")
    if problems:
        raise RuntimeError(f"load_state_dict: nothing was loaded into {type(root).__name__}: {'; '.join(problems)}")
    return keys


@contextlib.contextmanager
def _undone_on_error(modules: Iterable[Module], tensors: Iterable[Tensor]) -> Iterator[None]:
    attributes = [(vars(module), vars(copy.copy(module))) for module in modules]
    contents = [(tensor, tensor.grad, tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    try:
        yield
    except BaseException:
        for present, former in attributes:
            present.clear()
            present.update(former)
        for tensor, gradient, memory, value in contents:
            tensor.data, tensor.grad = memory.copy_(value), gradient
        raise


def load(root: Module, values: Mapping[str, Any], strict: bool, assign: bool, builtin: object) -> IncompatibleKeys:
    """All or nothing. What an override of the `builtin` loader accepts shows only by running it, so that is undone."""
    modules, tensors = [_unwrapped(module) for module in root.modules()], [*root.parameters(), *root.buffers()]
    # A value in the Module's own memory is copied first, or an earlier write could change it.
    own = {tensor._data.root for tensor in tensors}
    values = {
        key: value.detach().clone() if isinstance(value, Tensor) and value._data.root in own else value
        for key, value in values.items()
    }
    is_plain = all(getattr(module._load_from_state_dict, "__func__", None) is builtin for module in modules)
    if is_plain:
        _walk(_check_own, root, values, strict, assign)
    with contextlib.nullcontext() if is_plain else _undone_on_error(modules, tensors):
        return _walk(lambda module, *rest: module._load_from_state_dict(*rest), root, values, strict, assign)


@hot
def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool, /) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter._grad = None
        elif parameter.grad is not None:
            parameter.grad = parameter.grad.detach_().zero_()
