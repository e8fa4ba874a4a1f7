"""The sets in which parameters and values must lie."""

from __future__ import annotations

from collections.abc import Callable

from autoflow.core.tensor import Tensor
from autoflow.ops.elementwise import Operand


class Constraint:
    """A set. `check(value)` says which values are in it; each takes up the last `event_dim` dimensions."""

    is_discrete, event_dim = False, 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"check: {type(self).__name__} does not define it")


class _Described(Constraint):
    def __init__(
        self, text: str, test: Callable[[Tensor], Tensor], *, event_dim: int = 0, is_discrete: bool = False
    ) -> None:
        self._text, self._test, self.event_dim, self.is_discrete = text, test, event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> str:
        """Pickled by its name in this module, since the test is a lambda."""
        return next(name for name, value in globals().items() if value is self)


class interval(Constraint):
    """The numbers between two bounds, both included."""

    def __init__(self, lower_bound: Operand, upper_bound: Operand) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)

    def __repr__(self) -> str:
        bounds = (self.lower_bound, self.upper_bound)
        return "within the bounds" if any(isinstance(x, Tensor) for x in bounds) else "from {} to {}".format(*bounds)


class integer_interval(interval):
    """The whole numbers between two bounds, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value == value.floor())

    def __repr__(self) -> str:
        return f"whole and {super().__repr__()}"


class independent(Constraint):
    """Another constraint, held throughout some more dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        inside, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return inside.all(tuple(range(-count, 0))) if count else inside

    def __repr__(self) -> str:
        return repr(self.base_constraint)


class multinomial(Constraint):
    """Vectors of counts whose sum is at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)

    def __repr__(self) -> str:
        return f"positive or zero, with a sum of at most {self.upper_bound}"


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return (x == x.tril()).all((-2, -1)) & (x.diagonal(0, -2, -1) > 0).all(-1)


real = _Described("numbers, not NaN", lambda x: x == x)
real_vector = independent(real, 1)
positive = _Described("positive", lambda x: x > 0)
nonnegative = _Described("positive or zero", lambda x: x >= 0)
unit_interval = interval(0.0, 1.0)
boolean = _Described("0 or 1", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = _Described("whole and not negative", lambda x: (x >= 0) & (x == x.floor()), is_discrete=True)
simplex = _Described(
    "positive or zero, with a sum of 1", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-5), event_dim=1
)
one_hot = _Described("one-hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), event_dim=1, is_discrete=True)
lower_cholesky = _Described("lower triangular, with a positive diagonal", _is_lower_cholesky, event_dim=2)
symmetric = _Described("symmetric", lambda x: x.isclose(x.mT, atol=1e-6).all((-2, -1)), event_dim=2)

__all__ = [
    "Constraint", "boolean", "independent", "integer_interval", "interval", "lower_cholesky", "multinomial",
    "nonnegative", "nonnegative_integer", "one_hot", "positive", "real", "real_vector", "simplex", "symmetric",
    "unit_interval",
]  # fmt: skip
