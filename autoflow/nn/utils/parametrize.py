"""Make a Module's tensor a function of others, computed whenever it is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autoflow.autograd.modes import no_grad
from autoflow.core.tensor import Tensor
from autoflow.nn.containers import ModuleDict, ModuleList
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter


class ParametrizationList(ModuleList):
    """Holds `original`, or `original0`, `original1`, ..., and the Modules that turn those into the tensor."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        self.kind = "parameter" if isinstance(tensor, Parameter) else "buffer"
        sources = self.sources_of(tensor)
        self.sources = ["original"] if len(sources) == 1 else [f"original{i}" for i in range(len(sources))]
        if len(sources) == 1:  # the same object, which an optimizer may hold
            tensor.data, sources = sources[0], [tensor]
        elif self.kind == "parameter":
            sources = [Parameter(source, tensor.requires_grad) for source in sources]
        for name, source in zip(self.sources, sources, strict=True):
            self._register(self.kind, name, source)

    def sources_of(self, tensor: Tensor) -> Sequence[Tensor]:
        """What gives this tensor, by the `right_inverse` of each Module that has one."""
        value: Any = tensor.detach()
        with no_grad():
            for step in reversed(list(self)):
                value = step.right_inverse(value) if hasattr(step, "right_inverse") else value
        return [value] if isinstance(value, Tensor) else value

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self.sources]
        for step in self:
            values = [step(*values)]
        return values[0]


def _computed(name: str) -> property:
    def assign(module: Module, tensor: Tensor) -> None:
        steps = module.parametrizations[name]
        for source, value in zip(steps.sources, steps.sources_of(tensor), strict=True):
            getattr(steps, source).detach().copy_(value)

    return property(lambda module: module.parametrizations[name](), assign)


def _with_properties(plain: type[Module], names: Sequence[str]) -> type[Module]:
    members = {"_plain_class": plain, "__reduce_ex__": _reduce} | {name: _computed(name) for name in names}
    return type(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def _blank(plain: type[Module], names: Sequence[str]) -> Module:
    return object.__new__(_with_properties(plain, names))


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    return _blank, (module._plain_class, list(module.parametrizations)), vars(module)


def _update_class(module: Module) -> None:
    module.__class__ = _with_properties(getattr(module, "_plain_class", type(module)), list(module.parametrizations))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of a Module, or any, is computed."""
    computed = getattr(module, "parametrizations", ())
    return bool(computed) if tensor_name is None else tensor_name in computed


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """From now on, reading the tensor gives `parametrization` of it. Unless `unsafe`, that must keep its shape."""
    op, is_chained = "register_parametrization", is_parametrized(module, tensor_name)
    if not is_chained and module._kind_of(tensor_name) not in ("parameter", "buffer"):
        raise ValueError(f"{op}: {type(module).__name__} has no parameter or buffer {tensor_name!r}")
    tensor = getattr(module, tensor_name)
    parametrization.train(module.training)
    if not unsafe:
        trial = parametrization(tensor) if is_chained else ParametrizationList(parametrization, tensor.detach())()
        if (trial.shape, trial.dtype) != (tensor.shape, tensor.dtype):
            raise ValueError(f"{op}: it would turn a {tensor._spec} into a {trial._spec}: unsafe=True allows that")
    if is_chained:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    steps = ParametrizationList(parametrization, tensor)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    module.parametrizations[tensor_name] = steps
    _update_class(module)
    return module


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Make the tensor an ordinary one again: with its computed value, or else with its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {type(module).__name__} does not compute {tensor_name!r}")
    steps = module.parametrizations[tensor_name]
    if len(steps.sources) > 1 and not leave_parametrized:
        raise ValueError(f"remove_parametrizations: {tensor_name!r} has several originals: leave it parametrized")
    tensor = getattr(steps, steps.sources[0])
    if len(steps.sources) > 1:
        tensor = Parameter(steps(), tensor.requires_grad) if steps.kind == "parameter" else steps()
    elif leave_parametrized:
        tensor.data = steps()
    del module.parametrizations[tensor_name]
    _update_class(module)
    if not module.parametrizations:
        del module.parametrizations
    module._register(steps.kind, tensor_name, tensor)
    return module
