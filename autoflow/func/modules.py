"""Modules as functions of their parameters."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from autoflow.core.tensor import Tensor
from autoflow.ops.joining import stack

if TYPE_CHECKING:
    from autoflow.nn.module import Module

Named = Mapping[str, Tensor]


def _merged(given: Named | Sequence[Named]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for part in [given] if isinstance(given, Mapping) else given:
        if repeated := sorted(merged.keys() & part.keys()):
            raise ValueError(f"functional_call: {repeated} are in more than one of the dictionaries: give each once")
        merged.update(part)
    for name, value in merged.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"functional_call: expected a tensor for {name!r}, got {type(value).__name__}")
    return merged


def _with_ties(given: dict[str, Tensor], current: Named) -> dict[str, Tensor]:
    """Give every name of a tied tensor the value that one of them was given."""
    ties = collections.defaultdict(list)
    for name, tensor in current.items():
        ties[tensor].append(name)
    for names in ties.values():
        values = {given[name] for name in names if name in given}
        if len(values) > 1:
            raise ValueError(
                f"functional_call: {names} are tied but got different values: give one, or tie_weights=False"
            )
        given.update((name, value) for name in names for value in values)
    return given


def _place(module: Module, name: str) -> tuple[dict[str, Any], str] | None:
    """The dictionary and the key under which a Module keeps a dotted name, if it has that name."""
    *path, last = name.split(".")
    owner: Any = module
    for part in path:
        owner = getattr(owner, part, None)
    attributes = getattr(getattr(owner, "__wrapped__", owner), "__dict__", {})
    return (attributes, last) if last in attributes else None


def functional_call(
    module: Module, parameter_and_buffer_dicts: Named | Sequence[Named], args: Any = None,
    kwargs: Mapping[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """Call a Module with other tensors in place of the parameters and buffers that they are named after.

    A name that the Module lacks raises. With `strict`, so does a parameter or buffer that is left out.
    """
    current = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    given = _merged(parameter_and_buffer_dicts)
    given = _with_ties(given, current) if tie_weights else given
    places = {name: place for name in given if (place := _place(module, name))}
    unexpected, missing = sorted(given.keys() - places.keys()), sorted(current.keys() - given.keys())
    if unexpected:
        raise RuntimeError(f"functional_call: {type(module).__name__} has nothing named {unexpected}")
    if strict and missing:
        raise RuntimeError(f"functional_call: {missing} are missing: give them, or pass strict=False")
    if not isinstance(args, tuple):
        args = () if args is None else (args,)
    originals = [(attributes, key, attributes[key]) for attributes, key in places.values()]
    try:
        for name, (attributes, key) in places.items():
            attributes[key] = given[name]
        result = module(*args, **kwargs or {})
        for name, (attributes, key) in places.items():
            was_assigned = attributes[key] is not given[name]  # as `forward` may do to a buffer
            if was_assigned and isinstance(parameter_and_buffer_dicts, dict) and name in parameter_and_buffer_dicts:
                parameter_and_buffer_dicts[name] = attributes[key]
        return result
    finally:
        for attributes, key, original in originals:
            attributes[key] = original


def _stacked(members: Iterable[Iterable[tuple[str, Tensor]]]) -> dict[str, Tensor]:
    first, *others = each = [dict(named) for named in members]
    if differing := sorted({name for other in others for name in other.keys() ^ first.keys()}):
        raise RuntimeError(f"stack_module_state: only some of the models have {differing}: build them alike")
    return {
        name: stack([named[name].detach() for named in each]).requires_grad_(model.requires_grad)
        for name, model in first.items()
    }


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Copies of the parameters, and of the buffers, of some like Modules, stacked by name for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected one or more models, all of one class and in one training mode")
    return _stacked(model.named_parameters() for model in models), _stacked(model.named_buffers() for model in models)
