"""The older forms of weight norm and spectral norm: a hook computes the weight before each `forward`."""

from __future__ import annotations

from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module
from autoflow.nn.parameter import Buffer, Parameter
from autoflow.nn.utils.parametrizations import PowerIteration, WeightNorm


class _Recompute:
    """Sets the attribute `name` from the members whose names add these suffixes to it."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str, *members: Tensor) -> None:
        self.name = name
        delattr(module, name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            setattr(module, name + suffix, member)
        self.handle = module.register_forward_pre_hook(self)

    def members(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def weight(self, module: Module, training: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    @classmethod
    def remove(cls, op: str, module: Module, name: str) -> Module:
        hooks = [hook.function for hook in module._forward_pre_hooks.values()]
        hook = next((hook for hook in hooks if isinstance(hook, cls) and hook.name == name), None)
        if hook is None:
            raise ValueError(f"{op}: {name!r} of {type(module).__name__} has no such norm to remove")
        setattr(module, name, Parameter(hook.weight(module, training=False)))
        for suffix in hook.suffixes:
            delattr(module, name + suffix)
        hook.handle.remove()
        return module


class _WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def __init__(self, module: Module, name: str, dim: int | None) -> None:
        self.norm, weight = WeightNorm(dim), module.get_parameter(name)
        parts = self.norm.right_inverse(weight.detach())
        super().__init__(module, name, *(Parameter(part, weight.requires_grad) for part in parts))
        setattr(module, name, weight.detach().clone())

    def weight(self, module: Module, training: bool) -> Tensor:
        return self.norm(*self.members(module))


class _SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, module: Module, name: str, estimate: PowerIteration) -> None:
        self.estimate, weight = estimate, module.get_parameter(name)
        super().__init__(module, name, weight, *map(Buffer, estimate.start(weight)))
        setattr(module, name, weight.detach())  # the same memory, so that initialising it reaches the parameter

    def weight(self, module: Module, training: bool) -> Tensor:
        weight, u, v = self.members(module)
        return weight / self.estimate.largest(self.estimate.matrix(weight).T, v, u, training)  # v is refined first


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learn a weight's lengths and directions apart, as `<name>_g` and `<name>_v`."""
    _WeightNorm(module, name, dim)
    return module


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """Divide `<name>_orig` by an estimate of its largest singular value, which each call in training refines."""
    _SpectralNorm(module, name, PowerIteration(module, n_power_iterations, eps, dim))
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    """Make the weight an ordinary parameter again, with the value that it has."""
    return _WeightNorm.remove("remove_weight_norm", module, name)


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    """Make the weight an ordinary parameter again, with the value that it has."""
    return _SpectralNorm.remove("remove_spectral_norm", module, name)
