"""The base of all layers and models."""

from __future__ import annotations

import copy
import functools
import textwrap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Self

from autoflow.autograd.attributes import RemovableHandle
from autoflow.compiler.jit import Jitted, jit
from autoflow.core import dtypes
from autoflow.core.tensor import Proxy, Tensor
from autoflow.nn import hooks, state
from autoflow.nn.parameter import Buffer, Parameter

_KINDS: dict[str, type] = {"parameter": Parameter, "buffer": Tensor}


class _Members(MutableMapping[str, Any]):
    """A Module's members of one kind. Their values are its ordinary attributes, which makes reading them quick."""

    def __init__(self, module: Module, kind: str) -> None:
        self._values, self._member_names = vars(module), module._member_names[kind]

    def __getitem__(self, name: str) -> Any:
        if name not in self._member_names:
            raise KeyError(name)
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._member_names.setdefault(name, True)
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._member_names[name], self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._member_names)

    def __len__(self) -> int:
        return len(self._member_names)


def _hooks_by_pytorchs_name(when: str) -> property:
    """Programs remove a Module's hooks by clearing these dictionaries, or by replacing them."""
    return property(
        lambda module: getattr(module._own_hooks(), when), lambda module, new: setattr(module._own_hooks(), when, new)
    )


class Module:
    """Holds parameters, buffers and other Modules as attributes, and computes `forward` when called."""

    training: bool
    _member_names: dict[str, dict[str, bool]]
    """For each kind of member: the names in order, and whether each belongs in the `state_dict`."""
    _call_hooks: hooks.Hooks | None = None

    def __init__(self) -> None:
        vars(self).update(training=True, _member_names={"parameter": {}, "buffer": {}, "module": {}})

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...
    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """What calling the Module computes. Subclasses define it."""
            raise NotImplementedError(f"{type(self).__name__} has no forward(): define one")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks is None and len(args) == 1 and type(args[0]) is Tensor and not kwargs:
            return self.forward(args[0])
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(argument, Proxy):
                return argument._call_module(self, functools.partial(self._call_with_hooks, args, kwargs))
        return self._call_with_hooks(args, kwargs)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.forward(*args, **kwargs) if self._call_hooks is None else self._call_hooks.run(self, args, kwargs)

    def _own_hooks(self) -> hooks.Hooks:
        return vars(self).setdefault("_call_hooks", hooks.Hooks())

    _forward_pre_hooks = _hooks_by_pytorchs_name("before")
    _forward_hooks = _hooks_by_pytorchs_name("after")
    _backward_pre_hooks = _hooks_by_pytorchs_name("before_backward")
    _backward_hooks = _hooks_by_pytorchs_name("after_backward")

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)`, or `hook(module, args, kwargs)`, before `forward`. It may return new ones."""
        return hooks.add(self._forward_pre_hooks, hooks.Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`, and with `always_call` even if that raises.

        `with_kwargs` passes those after `args`. What the hook returns replaces the result.
        """
        return hooks.add(self._forward_hooks, hooks.Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when a gradient reaches the results. It may return a new tuple."""
        return hooks.add(self._backward_pre_hooks, hooks.Hook(hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when a gradient has passed. It may return a new `grad_input`."""
        return hooks.add(self._backward_hooks, hooks.Hook(hook), prepend)

    register_backward_hook = register_full_backward_hook

    def __copy__(self) -> Self:
        """Another Module with the same members, to which more can be added without changing this one."""
        twin = object.__new__(self.__class__)
        vars(twin).update(vars(self), _member_names=copy.deepcopy(self._member_names))
        return twin

    _parameters = property(lambda self: _Members(self, "parameter"))
    _buffers = property(lambda self: _Members(self, "buffer"))
    _modules = property(lambda self: _Members(self, "module"))

    def _kind_of(self, name: str) -> str | None:
        return next((kind for kind, names in vars(self).get("_member_names", {}).items() if name in names), None)

    def _register(self, kind: str, name: str, value: Any, persistent: bool = True) -> None:
        owner = type(self).__name__
        if "_member_names" not in vars(self):
            raise AttributeError(f"{owner}: cannot set the {kind} {name!r} yet: call super().__init__() first")
        if not name or "." in name:
            raise KeyError(f"{owner}: {name!r} cannot name a {kind}: use a name without dots")
        if value is not None and not (is_module(value) if kind == "module" else isinstance(value, _KINDS[kind])):
            raise TypeError(
                f"{owner}: the {kind} {name!r} cannot be a {type(value).__name__}: wrap it, or delete the old one"
            )
        if (old := self._kind_of(name)) not in (None, kind):
            del self._member_names[old][name]
        self._member_names[kind][name] = persistent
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
        if isinstance(value, Buffer):
            self._register("buffer", name, value.detach(), value.persistent)
        elif isinstance(value, Parameter):
            self._register("parameter", name, value)
        elif is_module(value):
            self._register("module", name, value)
        elif kind := self._kind_of(name):
            self._register(kind, name, value, persistent=self._member_names[kind][name])
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if kind := self._kind_of(name):
            del self._member_names[kind][name]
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
                children = reversed(module._member_names["module"])
                waiting += [(state.joined(path, name), getattr(module, name)) for name in children]

    def _named(self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name in module._member_names[kind]:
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
        return self._member("module", target) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        return self._member("parameter", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        return self._member("buffer", target)

    def set_submodule(self, target: str, module: Module) -> None:
        """Put a Module at a dotted name."""
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def _member(self, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if (owner := self.get_submodule(path))._kind_of(name) != kind:
            raise AttributeError(f"{type(self).__name__}: there is no {kind} {target!r}")
        return getattr(owner, name)

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name, added to any `destination`. They are not copies."""
        named = {} if destination is None else destination
        self._save_to_state_dict(named, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=named, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return named

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this Module's own state, without its children's. Subclasses may override it."""
        state.save_own(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy values into the parameters and buffers, or with `assign` let those take over the values' memory.

        A load that is refused changes nothing.
        """
        return state.load(self, state_dict, strict, assign, builtin=Module._load_from_state_dict)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        """Load this Module's own state, before its children's, and list what is wrong. Subclasses may override it."""
        state.load_own(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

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
        if not (probe := Tensor().to(*targets, **options)).is_floating_point():
            raise TypeError(f"to: a Module's parameters cannot become {probe.dtype}: give a floating dtype")
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.is_floating_point():
                layout, gradient = memory_format if tensor.ndim == 4 else None, tensor.grad
                tensor.data = tensor.detach().to(*targets, memory_format=layout, **options)
                tensor.grad = None if gradient is None else gradient.to(tensor.dtype)
        return self

    def cpu(self) -> Self:
        return self

    def cuda(self, device: object = None) -> Self:
        """Raises: the only device is the CPU."""
        return self.to("cuda")

    def type(self, dst_type: Any) -> Self:
        """`to` a floating dtype, which may be given as a tensor type."""
        return self.to(Tensor().type(dst_type).dtype)

    def compile(self, **hints: Any) -> None:
        """Run `forward` under `jit` from now on. PyTorch's arguments are hints without effect."""
        vars(self)["forward"] = jit(self.forward)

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
        return ", ".join(f"{name}={self._as_shown(name)!r}" for name in self._shown)

    def _as_shown(self, name: str) -> object:
        """A setting, or for a tensor whether it is present, as in `bias=True`."""
        value = getattr(self, name)
        return value is not None if self._kind_of(name) in ("parameter", "buffer") else value

    def __repr__(self) -> str:
        name, settings = type(self).__name__, self.extra_repr()
        if not self._modules:
            return f"{name}({settings})"
        lines = [settings] if settings else []
        lines += [f"({key}): {child!r}" for key, child in self._modules.items()]
        return "\n".join([f"{name}(", *(textwrap.indent(line, "  ") for line in lines), ")"])


def is_module(value: object) -> bool:
    """Whether a value is a Module, or one that `jit` has wrapped."""
    return isinstance(value, Module) or (type(value) is Jitted and isinstance(value.__wrapped__, Module))
