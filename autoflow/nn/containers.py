"""Modules that hold other Modules, or parameters, as a list or a dictionary does."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter


class _Container(Module):
    _holds = "module"

    def _put(self, name: str, member: Any) -> None:
        if self._holds == "parameter" and isinstance(member, Tensor) and not isinstance(member, Parameter):
            member = Parameter(member)
        self._register_new(self._holds, name, member)

    @property
    def _held_names(self) -> Mapping[str, bool]:
        return self._member_names[self._holds]

    def __len__(self) -> int:
        return len(self._held_names)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={member._spec}" for name, member in self.named_parameters(recurse=False))


class _List(_Container):
    def __init__(self, members: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if members is None else members)

    def _sliced(self, members: dict[str, Any]) -> Self:
        return type(self)(list(members.values()))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced({name: getattr(self, name) for name in list(self._held_names)[index]})
        return getattr(self, self._name_at(index))

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(self)} items")
        return list(self._held_names)[index]

    def _renumber(self, modules: Iterable[Any]) -> None:
        for name in list(self._held_names):
            delattr(self, name)
        self.extend(modules)

    def __iter__(self) -> Iterator[Any]:
        return map(vars(self).__getitem__, self._held_names)

    def __setitem__(self, index: int, module: Any) -> None:
        self._put(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def pop(self, key: int | slice) -> Any:
        """Remove an item, or several, and return that."""
        found = self[key]
        del self[key]
        return found

    def append(self, module: Any) -> Self:
        """Add an item at the end."""
        number = len(self)
        while str(number) in self._held_names:
            number += 1
        self._put(str(number), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add several items at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Add an item before the one at `index`."""
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self


class Sequential(_List):
    """Calls its Modules in turn, each on the last one's result. One mapping in their place gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        only = modules[0] if len(modules) == 1 else None
        has_names = isinstance(only, Mapping) and not isinstance(only, Module)
        for name, module in only.items() if has_names else enumerate(modules):  # type: ignore[union-attr]
            self._put(str(name), module)

    def _sliced(self, members: dict[str, Any]) -> Self:
        return type(self)(OrderedDict(members))

    def __add__(self, modules: Iterable[Module]) -> Sequential:
        return Sequential(*self, *modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose Modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)

    def __add__(self, modules: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *modules])


class ParameterList(_List):
    """A list whose tensors count as parameters."""

    _holds = "parameter"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


class _Dict(_Container, MutableMapping[str, Any]):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, key: str) -> Any:
        if key not in self._held_names:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held_names)


class ModuleDict(_Dict):
    """A dictionary whose Modules count as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_Dict):
    """A dictionary whose tensors count as parameters."""

    _holds = "parameter"

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        """Add several parameters. As in PyTorch, those of a plain dictionary come in the order of their keys."""
        is_plain = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict | ParameterDict)
        super().update({key: parameters[key] for key in sorted(parameters)} if is_plain else parameters)


class DataParallel(Module):
    """Calls `module`, as PyTorch's does without GPUs. It exists for scripts and checkpoints that expect it."""

    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


__all__ = ["DataParallel", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]
