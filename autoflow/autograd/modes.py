"""Whether ops record how to differentiate them. Each thread has its own mode."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from autoflow.core.state import local

Function = TypeVar("Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether this thread's ops record how to differentiate them."""
    return local.state.grad_enabled


@contextlib.contextmanager
def setting(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    """Give a context variable a value for a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Switch:
    """Sets a mode for a `with` block or, as a decorator, for a function or each step of a generator."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._outer: list[bool] = []

    @staticmethod
    def exchange(enabled: bool) -> bool:
        """Set the mode, and return what it was."""
        raise NotImplementedError

    def __enter__(self) -> None:
        self._outer.append(self.exchange(self.enabled))

    def __exit__(self, *_: object) -> None:
        self.exchange(self._outer.pop())

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            outer = self.exchange(self.enabled)
            try:
                return function(*args, **kwargs)
            finally:
                self.exchange(outer)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                try:
                    yielded = self(resume)(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = generator.send, (yield yielded)
                except BaseException as error:  # closing too, so that its own cleaning up runs in this mode
                    resume, given = generator.throw, error

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class Immediate(Switch):
    """A switch that takes effect when it is made. The end of a `with` block undoes that."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(enabled)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        if self._outer:
            self.__exit__()
        return super().__call__(function)


class grad_mode(Switch):
    """Chooses whether ops record history."""

    @staticmethod
    def exchange(enabled: bool) -> bool:
        state = local.state
        before, state.grad_enabled = state.grad_enabled, enabled
        return before


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context, or a decorator, in which ops record no history."""
    return grad_mode(False) if function is None else grad_mode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context, or a decorator, in which ops record history again."""
    return grad_mode(True) if function is None else grad_mode(True)(function)


class set_grad_enabled(Immediate, grad_mode):
    """Set the mode now. Used in a `with` statement, it is restored afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
