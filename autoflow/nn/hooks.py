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
        waiting = list(self.after.values())
        result = watch = None

        def call_after(hook: Hook) -> Any:
            given = (args, kwargs) if hook.with_kwargs else (args,)
            return hook.function(module, *given, result)

        try:
            for hook in list(self.before.values()):
                if hook.with_kwargs:
                    args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
                elif (changed := hook.function(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            if (self.before_backward or self.after_backward) and is_grad_enabled():
                watch = _Watch(module, self, args)
                args = _tapped(args, watch.at_inputs)
            result = module.forward(*args, **kwargs)
            while waiting:
                if (changed := call_after(waiting.pop(0))) is not None:
                    result = changed
        finally:
            for hook in waiting:  # those that an error has skipped
                if hook.always_call:
                    call_after(hook)
        return result if watch is None else watch.tap_outputs(result)


def add(hooks: dict[int, Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    older = list(hooks)
    handle = RemovableHandle(hooks, hook)
    if prepend:
        for number in older:
            hooks[number] = hooks.pop(number)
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


def _replaced(values: Sequence[Any], places: Sequence[int], others: Sequence[Any]) -> tuple[Any, ...]:
    by_place = dict(zip(places, others, strict=True))
    return tuple(by_place.get(place, value) for place, value in enumerate(values))


def _tapped(values: Sequence[Any], change: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values`, whose gradients will pass through `change`, with None for each that has none."""
    places, count = _tracked(values), len(values)
    if not places:
        return tuple(values)

    def change_tracked(gradients: Gradients) -> Gradients:
        changed = change(_replaced([None] * count, places, gradients))
        return tuple(changed[place] for place in places)

    return _replaced(values, places, _Tap.apply(change_tracked, *(values[place] for place in places)))


class _Watch:
    """Runs the backward hooks of one call."""

    def __init__(self, module: Any, hooks: Hooks, args: tuple[Any, ...]) -> None:
        self.module, self.hooks = module, hooks
        self.count, self.reaches_inputs = len(args), bool(_tracked(args))
        self.output_gradients: Gradients = ()

    def tap_outputs(self, result: Any) -> Any:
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
            self.at_inputs((None,) * self.count)
        return gradients

    def at_inputs(self, gradients: Gradients) -> Gradients:
        outputs, self.output_gradients = self.output_gradients, ()
        return self._through(self.hooks.after_backward, gradients, outputs) if outputs else gradients
