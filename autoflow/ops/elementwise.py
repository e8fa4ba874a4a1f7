"""The elementwise family: from a formula and its partial derivatives to a broadcasting, fusing op."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.batching import Batch
from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir, sizes
from autoflow.core.dtypes import DType, Kind
from autoflow.core.op import Op, Rule
from autoflow.core.spec import Role, Spec, channels_last, dense, result_type, strided
from autoflow.core.tensor import Tensor
from autoflow.kernels.loop_body import Formula

Operand = Tensor | float
"""A tensor or a Python number."""

Typing = Callable[..., tuple[Sequence[DType], DType]]
"""Given an op's name and its operands' specs: the dtype that each is computed in, and the result's."""


def promoted(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    dtype = result_type(*specs)
    return [dtypes.computed_as(dtype)] * len(specs), dtype


def numeric(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    if result_type(*specs) is dtypes.bool:
        raise RuntimeError(f"{name}: not defined on booleans: use ~ and ^, or convert them to numbers")
    return promoted(name, *specs)


def integral(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    if result_type(*specs).is_floating_point:
        raise RuntimeError(f"{name}: expected integers or booleans, got {' and '.join(map(repr, specs))}")
    return promoted(name, *specs)


def floating(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    """Integers become the default float; numbers alone keep Python's precision."""
    dtype = result_type(*specs)
    if not dtype.is_floating_point:
        dtype = dtypes.default if any(spec.role == Role.TENSOR for spec in specs) else dtypes.float64
    return [dtypes.computed_as(dtype)] * len(specs), dtype


def predicate(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    """A number is not wrapped to a narrow integer dtype before it is compared."""
    dtype = result_type(*specs)
    if dtype.kind == Kind.INTEGER:
        dtype = functools.reduce(dtypes.promote_types, (spec.dtype for spec in specs))
    return [dtype] * len(specs), dtypes.bool


def logical(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    return [dtypes.bool] * len(specs), dtypes.bool


def result_spec(name: str, dtype: DType, *specs: Spec) -> Spec:
    """The broadcast result, ordered in memory like a whole operand: a channels-last one if there is any."""
    if all(spec.role != Role.TENSOR for spec in specs):
        return strided((), dtype, (), Role.WEAK)
    shape = sizes.broadcast(name, *(spec.shape for spec in specs))
    orders = [spec.order for spec in specs if spec.shape == shape and not spec.overlaps]
    preferred = channels_last(len(shape))
    return dense(shape, dtype, preferred if len(shape) > 3 and preferred in orders else next(iter(orders), None))


def elementwise_op(
    formula: Formula, *gradients: Rule | None, typing: Typing = promoted, cost: float = 1, name: str | None = None
) -> Op:
    """The op of a formula. `gradients` has a rule for each operand in turn; `cost` counts vector additions."""
    label = name or formula.__name__.strip("_")

    def infer(*specs: Spec) -> Spec:
        if None in specs:
            raise TypeError(f"{label}: expected a tensor or a number, got None")
        return result_spec(label, typing(label, *specs)[1], *specs)

    def lower(builder: ir.Builder, out: ir.View, *operands: ir.View) -> None:
        builder.map(formula, out, *operands, casts=typing(label, *builder.specs)[0], cost=cost)

    def batched(batch: Batch, *operands: Tensor) -> Tensor:
        out = batch.call.outputs[0]
        stacks = [batch.aligned(x, out.ndim) for x in operands]
        casts, dtype = typing(label, *batch.call.inputs)
        if (casts, dtype) == typing(label, *(x._spec for x in stacks)):
            return batch.apply(*stacks)
        # A 0-d tensor gives way in promotion, and a stack of them does not.
        return batch.apply(*(x.to(cast) for x, cast in zip(stacks, casts, strict=True))).to(dtype)

    names = tuple(inspect.signature(formula).parameters)
    return Op(label, infer, lower, gradients or None, batch=batched, operands=names)


def elementwise(
    *gradients: Rule | None, typing: Typing = promoted, cost: float = 1
) -> Callable[[Formula], Callable[..., Tensor]]:
    """Turn a formula on lanes into a function on tensors, with the same name, parameters and docstring."""

    def define(formula: Formula) -> Callable[..., Tensor]:
        op = elementwise_op(formula, *gradients, typing=typing, cost=cost)
        signature = inspect.signature(formula)
        arity = len(signature.parameters)

        @functools.wraps(formula, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def function(*operands: Any, **named: Any) -> Tensor:
            if named or len(operands) != arity:
                operands = signature.bind(*operands, **named).args
            return apply(op, operands)

        parameters = [parameter.replace(annotation="Tensor") for parameter in signature.parameters.values()]
        vars(function).update(op=op, __signature__=signature.replace(parameters=parameters, return_annotation="Tensor"))
        return function

    return define
