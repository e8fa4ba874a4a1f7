"""The record that defines an op, and an op specialised to its operands' specs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.core import strings
from autoflow.core.spec import Spec

Rule = Callable[..., Any]


class Op:
    """An op's shape rule, kernel and gradient, side by side.

    The positional parameters of `infer` (or of `definition`) name the op's operands: tensors, numbers
    or None. Its keyword-only parameters name static, hashable settings. An op is one of three kinds:

    - A primitive: `infer(*specs, **params)` checks the operands and gives the result's Spec, or a tuple
      of them, and `lower(builder, *results, *operands, **params)` describes the work on `ir.View`s.
    - A view: `infer` gives the strides too, and `offset(spec, *params)` where the view starts, in
      elements, or None if the operand must first be made contiguous. If it `slides`, its second setting moves
      it and changes nothing else. A new position then runs only `offset`, which must check it.
    - A composite: `definition(*tensors, **params)` is written in other ops. It is traced once per
      combination of specs, so it may not read values, and it costs one dispatch and one fused plan.

    `gradient` is one rule per operand (None where there is no gradient), or a single rule that returns
    all of them. A rule takes the result's gradient first (for several results, a list with None for
    the unused), and then asks by name for what it needs: an operand, `<operand>_spec`, a setting,
    `out` (or `out_1` for the second result alone), or `needed`, which says which operands want a gradient.
    Only what is asked for is saved. The walk undoes broadcasting and promotion. A composite without a rule
    differentiates its definition.

    `batch(batch, *operands, **params)` runs a primitive or a view on all the samples of a `vmap` at once: see
    `autograd.batching.Batch`, and `ops.batching` for the common rules. Without one, the samples take turns.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., Any] | None = None,
        lower: Callable[..., None] | None = None,
        gradient: Rule | Sequence[Rule | None] | None = None,
        *,
        batch: Rule | None = None,
        offset: Callable[..., int | None] | None = None,
        slides: bool = False,
        definition: Callable[..., Any] | None = None,
        operands: Sequence[str] | None = None,
        writes: Sequence[int] = (),
        differentiable: bool = True,
        flushes_denormals: bool = False,
    ) -> None:
        self.name, self.infer, self.lower, self.gradient = name, infer, lower, gradient
        self.batch, self.offset, self.slides, self.definition = batch, offset, slides, definition
        self.writes = tuple(writes)
        """The operands that the op overwrites. Tracing finds any others of a composite's."""
        self.differentiable = differentiable and (gradient is not None or definition is not None)
        self.flushes_denormals = flushes_denormals
        """For a composite that updates values which decay: whether denormal results, which are slow, become zero."""
        source = definition or infer
        parameters = inspect.signature(source).parameters.values() if source else ()
        self.operands = tuple(operands or (p.name for p in parameters if p.kind != p.KEYWORD_ONLY))
        self.variadic = operands is None and any(p.kind == p.VAR_POSITIONAL for p in parameters)
        """Whether the last name stands for all remaining operands."""
        self.parameters = tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)

    def settings(self, params: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, params, strict=True))

    def __repr__(self) -> str:
        return self.name


def composite(
    gradient: Rule | Sequence[Rule | None] | None = None, *, differentiable: bool = True, writes: Sequence[int] = ()
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op by a function of other ops. Leading underscores are dropped from its name.

    One that only updates some operands names them in `writes`, and a Graph then keeps it in one piece.
    """

    def define(definition: Callable[..., Any]) -> Op:
        name, has_gradient = definition.__name__.lstrip("_"), differentiable and not writes
        return Op(name, gradient=gradient, definition=definition, differentiable=has_gradient, writes=writes)

    return define


class Call:
    """An op with its settings and its operands' specs, and all that has been worked out for them.

    Holders are passed to a call in one list: the operands', and then the results'.
    """

    __slots__ = (
        "differentiable",
        "inputs",
        "makes_strings",
        "offset",
        "op",
        "outputs",
        "params",
        "picks",
        "plan",
        "program",
        "saves",
        "single",
        "writes",
    )

    def __init__(
        self, op: Op, params: tuple[Any, ...], inputs: Sequence[Spec | None], outputs: Spec | Sequence[Spec]
    ) -> None:
        self.op, self.params, self.inputs = op, params, tuple(inputs)
        self.single = outputs if isinstance(outputs, Spec) else None
        """The result's spec, unless the op returns a tuple."""
        self.outputs = (outputs,) if isinstance(outputs, Spec) else tuple(outputs)
        self.writes, self.differentiable = op.writes, op.differentiable
        self.makes_strings = strings.check(op, self.inputs, self.outputs)
        self.offset: int | None = 0
        """For a view: where it starts, in bytes."""
        self.program: Any = None
        self.plan: Any = None
        self.saves: dict[int, tuple[int, ...]] = {}
        """The holders that the gradient reads, by the bit mask of the operands that want one."""
        self.picks: list[Call] = []
        """With several results: the call of each one's own node."""

    def moved(self, params: tuple[Any, ...]) -> Call:
        """This call of a view that slides, at another position."""
        call = object.__new__(Call)
        call.op, call.params, call.inputs = self.op, params, self.inputs
        call.single, call.outputs, call.saves, call.picks = self.single, self.outputs, self.saves, self.picks
        call.writes, call.differentiable, call.makes_strings = self.writes, self.differentiable, self.makes_strings
        call.program = call.plan = None
        return call

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, (*self.inputs, *self.params)))})"
