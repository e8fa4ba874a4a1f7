"""`Function`: an op whose forward and backward passes a user writes in Python."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from autoflow.autograd.batching import Level, innermost, is_symbolic, specs_of
from autoflow.autograd.modes import grad_mode, is_grad_enabled, setting
from autoflow.autograd.python_steps import with_backward
from autoflow.autograd.walk import plain_zeros
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor

transposing: ContextVar[bool] = ContextVar("transposing", default=False)
"""Whether this backward pass is run only to be differentiated in its seeds, which is how `jvp` works."""


def _given(values: Sequence[Any]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _any_tracked(values: Sequence[Any]) -> bool:
    return any(x.requires_grad for x in _given(values))


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _refusing(name: str, reason: str, sources: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
    """`results`, which depend on `sources` in a way that raises if it is ever differentiated."""

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(f"{name}: {reason}")

    marked = iter(with_backward(name, _given(sources), _given(results), refuse))
    return tuple(next(marked) if isinstance(result, Tensor) else result for result in results)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that leaves no history, such as one in NumPy, so that a second derivative raises."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *gradients: Any) -> Any:
        with grad_mode(False):
            results = backward(ctx, *(g.detach() if isinstance(g, Tensor) else g for g in gradients))
        if not is_grad_enabled():
            return results
        reason = "it is marked once_differentiable: write it in tensor ops to differentiate it again"
        return _refusing(backward.__qualname__, reason, [*gradients, *ctx.saved_tensors], as_tuple(results))

    return guarded


class FunctionCtx:
    """What a Function's `forward` hands on to its `backward`. Any other attribute may be set on it too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        """For each argument of `forward`, whether it needs a gradient."""
        self.saved_tensors: tuple[Any, ...] = ()
        """What was saved, while `backward` or `jvp` runs."""
        self._for_forward: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True

    saved_variables = property(lambda self: self.saved_tensors)  # its name in older programs

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which raises if one has been overwritten by then."""
        self.saved_tensors = _saveable("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`."""
        self._for_forward = _saveable("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare that `forward` has overwritten these arguments. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare that these results have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for a result that was not used."""
        self._materializes = value

    @contextlib.contextmanager
    def _offering(self, **attributes: Any) -> Iterator[None]:
        """Set some attributes for the time of a user's `backward` or `jvp`."""
        outer = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            with setting(transposing, False):
                yield
        finally:
            vars(self).update(outer)

    def _filled(self, values: Sequence[Any], specs: Sequence[Spec | None]) -> list[Any]:
        return [
            plain_zeros(spec) if value is None and spec is not None and self._materializes else value
            for value, spec in zip(values, specs, strict=True)
        ]


def _saveable(op: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
    for value in values:
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"{op}: expected tensors, got {type(value).__name__}: set it as an attribute of ctx")
    return values


def _picked(saved: Mapping[int, Tensor], places: Sequence[int | None]) -> tuple[Tensor | None, ...]:
    return tuple(None if place is None else saved[place] for place in places)


def _spread(values: Sequence[Tensor | None], places: Iterable[int], count: int) -> list[Tensor | None]:
    """`count` Nones, but for the values at their places."""
    by_place = dict(zip(places, values, strict=True))
    return [by_place.get(place) for place in range(count)]


class _Application(NamedTuple):
    """What one use of a Function must remember. It holds no tensor, so that nodes form no cycles."""

    function: type[Function]
    ctx: FunctionCtx
    inputs: Sequence[Spec | None]
    outputs: Sequence[Spec | None]
    tracked: Sequence[int]
    """Which outputs have a gradient."""
    for_backward: Sequence[int | None]
    for_forward: Sequence[int | None]
    as_attributes: Mapping[str, int]
    """The places of the results that `forward` set on `ctx`. They need their history for a second derivative."""

    def backward(
        self, gradients: Sequence[Tensor | None], saved: Mapping[int, Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        name = f"{self.function.__name__}.backward"
        if transposing.get() and self.function.jvp is not Function.jvp:
            return self._transposed_jvp(gradients, saved, needed)
        given = self.ctx._filled(_spread(gradients, self.tracked, len(self.outputs)), self.outputs)
        results_kept = {attribute: saved[place] for attribute, place in self.as_attributes.items()}
        with self.ctx._offering(saved_tensors=_picked(saved, self.for_backward), **results_kept):
            returned = self.function.backward(self.ctx, *given)
        results = self._checked(name, tuple(returned) if isinstance(returned, list) else as_tuple(returned), needed)
        if transposing.get() and _any_tracked(gradients) and not _any_tracked(results):
            return _refusing(name, "it leaves no history to derive forward mode from: define jvp()", gradients, results)
        return results

    def _checked(self, name: str, results: Sequence[Any], needed: Sequence[bool]) -> Sequence[Tensor | None]:
        count = len(self.inputs)
        if len(results) < count or any(result is not None for result in results[count:]):
            raise RuntimeError(
                f"{name}: returned {len(results)} gradients for {count} arguments: return one each, or None for it"
            )
        for index, (result, spec, wanted) in enumerate(zip(results, self.inputs, needed, strict=False)):
            if result is not None and (spec is None or not isinstance(result, Tensor)):
                raise TypeError(
                    f"{name}: returned {type(result).__name__} for argument {index}: "
                    "return a tensor for a tensor, and None for anything else"
                )
            if result is not None and spec is not None and wanted and not _expands(spec.shape, result.shape):
                raise RuntimeError(
                    f"{name}: returned a gradient of {tuple(result.shape)} for argument {index}, a {spec}: "
                    "match its shape"
                )
        return results[:count]

    def _transposed_jvp(
        self, gradients: Sequence[Tensor | None], saved: Mapping[int, Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        """Stand-ins for the arguments' gradients, whose own gradient is the user's `jvp`."""
        wanted = {i: spec for i, (spec, need) in enumerate(zip(self.inputs, needed, strict=False)) if spec and need}
        positions = {position: len(gradients) + index for index, position in enumerate(saved)}
        places = [None if position is None else positions[position] for position in self.for_forward]

        def forward(tangents: Sequence[Tensor | None], kept: Mapping[int, Tensor], _: object) -> list[Tensor | None]:
            given = self.ctx._filled(_spread(tangents, wanted, len(self.inputs)), self.inputs)
            with self.ctx._offering(saved_tensors=_picked(kept, places)):
                results = as_tuple(self.function.jvp(self.ctx, *given))
            return [results[index] for index in self.tracked]

        operands, zeros = [*gradients, *saved.values()], [*map(plain_zeros, wanted.values())]
        stand_ins = with_backward(self.function.__name__, operands, zeros, forward, [*positions.values()])
        return _spread(stand_ins, wanted, len(self.inputs))


def _expands(shape: Sequence[int], larger: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(larger), strict=False)
    return len(shape) <= len(larger) and all(size in (1, other) for size, other in pairs)


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`.

    `forward(ctx, *args)` runs without history. Or `forward(*args)` does, and `setup_context(ctx, inputs, output)`
    then fills `ctx`. `backward(ctx, *gradients)` gets one gradient for each result, and returns one for each
    argument. If it is written in tensor ops, higher orders, `jvp` and `vmap` follow from it.
    """

    generate_vmap_rule = False
    """A hint: without a `vmap` method, the rule is always generated."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute a result, or a tuple of them."""
        raise NotImplementedError("Function: define a static forward() in a subclass")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fill `ctx`, for a `forward` that does not take it."""

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """The gradient for each argument, given that for each result."""
        raise NotImplementedError("backward: this Function defines no static backward(): add one")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """The tangent of each result, given that of each argument. Needed only if `backward` leaves no history."""

    @staticmethod
    def vmap(info: VmapInfo, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
        """The results for whole batches, and their `out_dims`. Needed only if `forward` reads values."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{type(self).__name__}: a Function is not called: use {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and give its results a history that leads through `backward`."""
        is_separate = cls.setup_context is not Function.setup_context
        if is_separate:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply: got the keyword {next(iter(kwargs))!r}: pass it by position")
        enabled = is_grad_enabled()
        if enabled and any(map(is_symbolic, args)):
            raise NotImplementedError(f"{cls.__name__}.apply: a Graph cannot hold a Python backward: use tensor ops")
        ctx = FunctionCtx(tuple(enabled and isinstance(x, Tensor) and x.requires_grad for x in args))
        level = innermost(args) if is_separate and cls.vmap is not Function.vmap else None
        if level is not None:
            returned = _by_vmap_rule(cls, level, args)
        with grad_mode(False):
            if level is None:
                returned = cls.forward(*args) if is_separate else cls.forward(ctx, *args)
            cls.setup_context(ctx, args, returned)
        if not any(ctx.needs_input_grad):
            results = [x.detach() if isinstance(x, Tensor) and x.requires_grad else x for x in as_tuple(returned)]
        else:
            results = _recorded(cls, ctx, args, as_tuple(returned), everywhere=level is None)
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _by_vmap_rule(function: type[Function], level: Level, args: Sequence[Any]) -> Any:
    in_dims = tuple(0 if level.maps(x) else None for x in args)
    stacks, out_dims = function.vmap(VmapInfo(level.size, level.randomness), in_dims, *level.unwrapped(args))
    parts = as_tuple(stacks)
    dims = out_dims if isinstance(out_dims, tuple) else (out_dims,) * len(parts)
    results = [
        level.batched(level.stacked(x) if dim is None else x.movedim(dim, 0)) if isinstance(x, Tensor) else x
        for x, dim in zip(parts, dims, strict=True)
    ]
    return tuple(results) if isinstance(stacks, tuple) else results[0]


def _recorded(
    function: type[Function], ctx: FunctionCtx, args: Sequence[Any], outputs: Sequence[Any], *, everywhere: bool
) -> list[Any]:
    """The outputs of a `forward`, with their history."""
    dirty, constant = set(ctx._dirty), set(ctx._constant)
    if not dirty <= set(_given(args)) & set(_given(outputs)):
        raise RuntimeError(f"{function.__name__}: mark_dirty takes arguments of forward, which must also return them")
    tracked = [
        i for i, x in enumerate(outputs) if isinstance(x, Tensor) and x.is_floating_point() and x not in constant
    ]
    results = [outputs[index] for index in tracked]
    operands = [x if isinstance(x, Tensor) else None for x in args]
    fresh = set(results) - set(operands)
    attributes = {name: x for name, x in vars(ctx).items() if isinstance(x, Tensor) and x in fresh}
    saved = dict.fromkeys(_given([*ctx.saved_tensors, *ctx._for_forward, *attributes.values()]))
    known = {*operands, *results}
    operands += [x for x in saved if x not in known]
    # An argument that is also returned is saved as the operand, unless it is dirty: its value is then the result's.
    places = {x: i for i, x in enumerate(results, len(operands))}
    places |= {x: i for i, x in enumerate(operands) if x is not None and x not in dirty}
    application = _Application(
        function, ctx, specs_of(args), specs_of(outputs), tracked,
        for_backward=[*map(places.get, ctx.saved_tensors)], for_forward=[*map(places.get, ctx._for_forward)],
        as_attributes={name: places[x] for name, x in attributes.items()},
    )  # fmt: skip
    ctx.saved_tensors = ctx._for_forward = ctx._dirty = ctx._constant = ()

    kept = [places[x] for x in saved]
    made = with_backward(function.__name__, operands, results, application.backward, kept, everywhere=everywhere)
    finished = [x.detach() if isinstance(x, Tensor) else x for x in outputs]
    for index, result in zip(tracked, made, strict=True):
        finished[index] = outputs[index].copy_(result) if outputs[index] in dirty else result
    return finished
