"""What all optimizers share: groups of parameters, state, and a step that is one op per group."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from autoflow.autograd.modes import enable_grad
from autoflow.core import arrays, dtypes
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.hot import hot
from autoflow.nn.state import clear_gradients

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]

required = object()
"""As a default, it makes every group give that setting itself."""


class Hints(TypedDict, total=False):
    """PyTorch's choices among its implementations. Every update here is fused, so they change nothing."""

    foreach: bool | None
    fused: bool | None
    capturable: bool
    differentiable: bool
    """Only False is supported."""


def require(optimizer: object, holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(f"{type(optimizer).__name__}: {problem}")


def require_non_negative(optimizer: object, **settings: float | Tensor) -> None:
    for name, value in settings.items():
        require(optimizer, bool(value >= 0), f"{name}={value} must not be negative")


def require_positive(optimizer: object, **settings: float) -> None:
    for name, value in settings.items():
        require(optimizer, value > 0, f"{name}={value} must be positive")


def new_state(parameter: Tensor, value: float = 0.0) -> Tensor:
    """State for each element of a parameter: in the same order in memory, and at least float32.

    It is filled at once, even under `jit`, so it has its value even if the step that wanted it fails.
    """
    order = parameter._spec.fresh().order
    values = np.broadcast_to(value, [parameter.shape[axis] for axis in order])
    filled = arrays.copy_of(values, dtypes.computed_as(parameter.dtype))
    return filled.permute([order.index(axis) for axis in range(len(order))]).detach()


def new_counter(dtype: DType = dtypes.float32, start: float = 0) -> Tensor:
    return arrays.copy_of(np.array(start), dtype)


def in_batches(tensors: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (tensors[start : start + size] for start in range(0, len(tensors), size))


@hot
def _with_gradients(parameters: Iterable[Tensor], /) -> list[Tensor]:
    found = []
    for parameter in parameters:
        if parameter._grad is not None and not parameter._grad._data.failed:
            found.append(parameter)
    return found


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`, or else `_update` for one group."""

    def __init__(self, params: Parameters, defaults: Mapping[str, Any], **hints: Unpack[Hints]) -> None:
        if unknown := hints.keys() - Hints.__optional_keys__:
            raise TypeError(f"{type(self).__name__}: unexpected keyword {unknown.pop()!r}")
        require(self, not hints.get("differentiable"), "differentiable=True is not supported: write the update in ops")
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: expected several parameters, got one tensor: put it in a list")
        self.defaults = dict(defaults)
        self.state: dict[Tensor, dict[str, Any]] = collections.defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        require(self, bool(given), "there are no parameters to optimize")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters with settings of their own."""
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{type(self).__name__}: a set of parameters has no fixed order: use a list")
        entries = [given] if isinstance(given, Tensor) else list(given)
        parameters = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        seen = {id(parameter) for group in self.param_groups for parameter in group["params"]}
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{type(self).__name__}: can only optimize tensors, got {type(parameter).__name__}")
            require(
                self, parameter.is_leaf, f"a {parameter._spec} is the result of an op: optimize what it is made from"
            )
            require(self, id(parameter) not in seen, f"a {parameter._spec} parameter is listed twice: list it once")
            seen.add(id(parameter))
            self._check(parameter)
        for name, value in (settings := self.defaults | param_group).items():
            require(self, value is not required, f"{name} has no default: give it for every group")
        if names := [entry[0] for entry in entries if isinstance(entry, tuple)]:
            settings["param_names"] = names
        param_group.update(settings, params=parameters)
        self.param_groups.append(param_group)

    def _check(self, parameter: Tensor) -> None:
        """Raise if this kind of optimizer cannot update a parameter."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the parameters' gradients."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure` is called first, and its result returned."""
        loss = None if closure is None else enable_grad(closure)()
        for group in self.param_groups:
            if parameters := _with_gradients(group["params"]):
                self._update(group, parameters)
        return loss

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no step(): define one")

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, with parameters replaced by their numbers. Tensors are not copied."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {number: dict(self.state[p]) for p, number in numbers.items() if self.state.get(p)},
            "param_groups": [group | {"params": [numbers[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of what `state_dict` gave."""
        groups = copy.deepcopy(state_dict["param_groups"])
        theirs, ours = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        require(self, theirs == ours, f"cannot load groups of {theirs} parameters into groups of {ours}")
        for group in groups if self._is_built_in() else ():  # switches are newer than some files, and have defaults
            lacking = [name for name, value in self.defaults.items() if name not in group and type(value) is not bool]
            require(self, not lacking, f"the loaded groups lack {lacking}: they are from another kind of optimizer")
        parameters = dict(
            zip((number for group in groups for number in group["params"]), self._parameters(), strict=True)
        )
        state = {
            parameters[number]: {
                name: self._restored(parameters[number], name, value) for name, value in values.items()
            }
            for number, values in state_dict["state"].items()
        }
        self.state = collections.defaultdict(dict, state)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.update(loaded, params=group["params"])

    def _is_built_in(self) -> bool:
        """Whether the state is known to have its parameters' shapes, and the groups to hold every default."""
        return type(self).step is Optimizer.step

    def _restored(self, parameter: Tensor, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_floating_point() or name == "step":
            return copy.deepcopy(value)
        fits = not value.ndim or value.shape == parameter.shape or not self._is_built_in()
        require(
            self, fits, f"the loaded {name} has shape {tuple(value.shape)}, but its parameter {tuple(parameter.shape)}"
        )
        return value.detach().to(dtypes.computed_as(parameter.dtype), copy=True)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)  # what pickle would do anyway, but subclasses call it by name

    def __repr__(self) -> str:
        groups = [", ".join(f"{k}={v!r}" for k, v in group.items() if k != "params") for group in self.param_groups]
        return f"{type(self).__name__}({'; '.join(groups)})"
