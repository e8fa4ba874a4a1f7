"""The hooks that run around a Module's `forward`, and around its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autoflow.autograd import Function, is_grad_enabled
from autoflow.autograd.attributes import RemovableHandle
from autoflow.core.tensor import Tensor

Gradients = tuple[Tensor | None, ...]


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class Hooks:
    """One Module's hooks, by when they run."""

    def __init__(self) -> None:
        self.before: dict[int, Hook] = {}
        self.after: dict[int, Hook] = {}
        self.before_backward: dict[int, Hook] = {}
        self.after_backward: dict[int, Hook] = {}

    def run(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward`, with the hooks around it."""
        waiting, result = list(self.after.values()), None

        def after(hook: Hook) -> Any:
            return hook.function(module, args, *([kwargs] if hook.with_kwargs else ()), result)

        try:
            for hook in list(self.before.values()):
                if hook.with_kwargs:
                    args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
                elif (changed := hook.function(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            watch = (
                _Watch(module, self) if (self.before_backward or self.after_backward) and is_grad_enabled() else None
            )
            args = watch.inputs(args) if watch else args
            result = module.forward(*args, **kwargs)
            while waiting:
                result = result if (changed := after(waiting.pop(0))) is None else changed
        finally:
            for hook in waiting:
                if hook.always_call:
                    after(hook)
        return watch.outputs(result) if watch else result


def add(hooks: dict[int, Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    older = dict(hooks)
    while (handle := RemovableHandle(hooks, hook)).id in older:  # an unpickled Module has another process's numbers
        hooks.update(older)
    if prepend:
        hooks.update({number: hooks.pop(number) for number in older})
    return handle


class _Tap(Function):
    """Copies tensors, and passes their gradients, all at once, through a function."""

    @staticmethod
    def forward(context: Any, change: Callable[[Gradients], Gradients], *tensors: Tensor) -> Gradients:
        context.change = change
        context.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> Gradients:
        return None, *context.change(gradients)


def _tracked(values: Sequence[Any]) -> list[int]:
    """The places of the floating-point tensors, if any of them requires grad."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.is_floating_point()]
    return places if any(values[place].requires_grad for place in places) else []


def _tapped(values: Sequence[Any], change: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values`, whose gradients will pass through `change`, with None for each that has none."""
    places, count = _tracked(values), len(values)

    def spread(gradients: Gradients) -> Gradients:
        changed = change(tuple(map(dict(zip(places, gradients, strict=True)).get, range(count))))
        return tuple(changed[place] for place in places)

    copies = dict(zip(places, _Tap.apply(spread, *(values[i] for i in places)), strict=True)) if places else {}
    return tuple(copies.get(place, value) for place, value in enumerate(values))


class _Watch:
    """Runs the backward hooks of one call."""

    def __init__(self, module: Any, hooks: Hooks) -> None:
        self.module, self.hooks = module, hooks
        self.output_gradients: Gradients = ()

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.count, self.reaches_inputs = len(args), bool(_tracked(args))
        return _tapped(args, self._at_inputs)

    def outputs(self, result: Any) -> Any:
        if not isinstance(result, tuple):
            return _tapped([result], self._at_outputs)[0]
        return getattr(result, "_make", tuple)(_tapped(result, self._at_outputs))

    def _through(self, hooks: dict[int, Hook], gradients: Gradients, *others: Gradients) -> Gradients:
        for hook in list(hooks.values()):
            if (changed := hook.function(self.module, gradients, *others)) is not None:
                if len(changed) != len(gradients):
                    raise RuntimeError(f"backward: a hook turned {len(gradients)} gradients into {len(changed)}")
                gradients = tuple(changed)
        return gradients

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        self.output_gradients = gradients = self._through(self.hooks.before_backward, gradients)
        if not self.reaches_inputs:
            self._at_inputs((None,) * self.count)
        return gradients

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        outputs, self.output_gradients = self.output_gradients, ()
        return self._through(self.hooks.after_backward, gradients, outputs) if outputs else gradients
