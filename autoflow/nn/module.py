"""The base of all layers and models."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Self

from autoflow.autograd.attributes import RemovableHandle
from autoflow.compiler.jit import Jitted
from autoflow.core import dtypes
from autoflow.core.tensor import Proxy, Tensor
from autoflow.nn import state
from autoflow.nn.parameter import Parameter

_KINDS: dict[str, type] = {"parameter": Parameter, "buffer": Tensor}


class _Members(MutableMapping[str, Any]):
    """A Module's members of one kind. Their values are its ordinary attributes, which makes reading them quick."""

    def __init__(self, module: Module, kind: str) -> None:
        self._values, self._names = vars(module), module._names[kind]

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._names.setdefault(name, True)
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._names[name], self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Module:
    """Holds parameters, buffers and other Modules as attributes, and computes `forward` when called."""

    training: bool
    _names: dict[str, dict[str, bool]]
    """For each kind of member: the names in order, and whether each belongs in the `state_dict`."""
    _hooks: tuple[dict[int, Any], dict[int, Any]] | None = None

    def __init__(self) -> None:
        vars(self).update(training=True, _names={"parameter": {}, "buffer": {}, "module": {}})

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...
    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """What calling the Module computes. Subclasses define it."""
            raise NotImplementedError(f"{type(self).__name__} has no forward(): define one")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks is None and len(args) == 1 and type(args[0]) is Tensor and not kwargs:
            return self.forward(args[0])
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Proxy):
                return argument._call_module(self, functools.partial(self._call_with_hooks, args, kwargs))
        return self._call_with_hooks(args, kwargs)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, after = self._hooks or ({}, {})
        for hook in list(before.values()):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*args, **kwargs)
        for hook in list(after.values()):
            if (changed := hook(self, args, result)) is not None:
                result = changed
        return result

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. What it returns replaces the arguments."""
        return RemovableHandle(vars(self).setdefault("_hooks", ({}, {}))[0], hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args, result)` after each `forward`. What it returns replaces the result."""
        return RemovableHandle(vars(self).setdefault("_hooks", ({}, {}))[1], hook)

    _parameters = property(lambda self: _Members(self, "parameter"))
    _buffers = property(lambda self: _Members(self, "buffer"))
    _modules = property(lambda self: _Members(self, "module"))

    def _kind_of(self, name: str) -> str | None:
        return next((kind for kind, names in vars(self).get("_names", {}).items() if name in names), None)

    def _register(self, kind: str, name: str, value: Any, persistent: bool = True) -> None:
        owner = type(self).__name__
        if "_names" not in vars(self):
            raise AttributeError(f"{owner}: cannot set the {kind} {name!r} yet: call super().__init__() first")
        if not name or "." in name:
            raise KeyError(f"{owner}: {name!r} cannot name a {kind}: use a name without dots")
        if value is not None and not (is_module(value) if kind == "module" else isinstance(value, _KINDS[kind])):
            raise TypeError(
                f"{owner}: the {kind} {name!r} cannot be a {type(value).__name__}: wrap it, or delete the old one"
            )
        if (old := self._kind_of(name)) not in (None, kind):
            del self._names[old][name]  # type: ignore[index]
        self._names[kind][name] = persistent
        vars(self)[name] = value

    def _register_new(self, kind: str, name: str, value: Any, persistent: bool = True) -> None:
        if hasattr(self, name) and self._kind_of(name) != kind:
            raise KeyError(f"{type(self).__name__}: there is an attribute {name!r} already: choose another name")
        self._register(kind, name, value, persistent)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or with None reserve its name."""
        self._register_new("parameter", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is state but is not trained. Unless `persistent`, it stays out of the `state_dict`."""
        self._register_new("buffer", name, tensor, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register_new("module", name, module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        kind = "parameter" if isinstance(value, Parameter) else "module" if is_module(value) else self._kind_of(name)
        if kind is None:
            object.__setattr__(self, name, value)
        else:
            self._register(kind, name, value, vars(self).get("_names", {}).get(kind, {}).get(name, True))

    def __delattr__(self, name: str) -> None:
        if kind := self._kind_of(name):
            del self._names[kind][name]
        object.__delattr__(self, name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each distinct child, with its name."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This Module and all below it, parents first, with their dotted names."""
        seen, waiting = set(), [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if module is not None and not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                waiting += [
                    (state.joined(path, name), getattr(module, name)) for name in reversed(module._names["module"])
                ]

    def _named(self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name in module._names[kind]:
                member = getattr(module, name)
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield state.joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its dotted name. A tied one comes once."""
        return self._named("parameter", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its dotted name."""
        return self._named("buffer", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The Module with a dotted name."""
        return functools.reduce(getattr, filter(None, target.split(".")), self)

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name. They share this Module's memory."""
        return {prefix + name: tensor if keep_vars else tensor.detach() for name, tensor in state.entries(self)}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> state.IncompatibleKeys:
        """Copy values into the parameters and buffers. Everything is checked before anything is written."""
        return state.load(self, state_dict, strict)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every Module below this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Put this Module and all below it in training mode, or out of it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Train all the parameters, or freeze them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the parameters' gradients."""
        state.clear_gradients(self.parameters(), set_to_none)

    def to(self, *targets: Any, memory_format: Any = None, **options: Any) -> Self:
        """Convert the floating-point parameters and buffers, in place, as `Tensor.to` would."""
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.is_floating_point():
                layout, gradient = memory_format if tensor.ndim == 4 else None, tensor.grad
                tensor.data = tensor.detach().to(*targets, memory_format=layout, **options)
                tensor.grad = None if gradient is None else gradient.to(tensor.dtype)
        Tensor().to(*targets, **options)  # the arguments are checked even if there is nothing to convert
        return self

    def cpu(self) -> Self:
        return self

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    _shown: tuple[str, ...] = ()
    """The attributes that `repr` lists."""

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        values = {name: getattr(self, name) for name in self._shown}
        return ", ".join(
            f"{name}={(value is not None) if name in self._names['parameter'] else value!r}"
            for name, value in values.items()
        )

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        inside = "\n".join(filter(None, [self.extra_repr(), *children]))
        return f"{type(self).__name__}({chr(10) + textwrap.indent(inside, '  ') + chr(10) if children else inside})"


def is_module(value: object) -> bool:
    """Whether a value is a Module, or one that `jit` has wrapped."""
    return isinstance(value, Module) or (type(value) is Jitted and isinstance(value.__wrapped__, Module))
