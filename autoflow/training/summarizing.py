"""A model's layers, with their shapes, parameters and arithmetic."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autoflow.autograd import no_grad
from autoflow.autograd.dispatch import as_operand, call_for
from autoflow.core import dtypes
from autoflow.core.op import Call, Op
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor
from autoflow.func.containers import leaves
from autoflow.nn import Module
from autoflow.ops.random import get_rng_state, set_rng_state
from autoflow.training.batches import converted
from autoflow.training.tables import table
from autoflow.utils.data import default_convert

_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    "matmul": lambda out, a, b: out.numel * a.shape[-1],
    "linear": lambda out, x, weight, bias: out.numel * x.shape[-1],
    "attention_by_heads": lambda out, query, key, *_: (query.numel + out.numel) * key.shape[-2],
    "convolution": lambda out, x, weight, bias: out.numel * math.prod(weight.shape[1:]),
    "convolution_input_gradient": lambda out, y, weight: y.numel * math.prod(weight.shape[1:]),
}


def _flops(call: Call) -> int:
    if count := _MULTIPLY_ADDS.get(call.op.name):
        return 2 * count(call.outputs[0], *call.inputs)
    return sum(_flops(inner) for inner, _ in call.program.instructions) if call.program else 0


@dataclass
class Layer:
    """One call of a Module. Its counts include its children's."""

    name: str
    kind: str
    depth: int
    parameters: int = 0
    shapes: str = ""
    flops: int = 0


def _cells(layer: Layer) -> list[str]:
    indent = "  " * (layer.depth - 1)
    return [indent + layer.name, layer.kind, layer.shapes, f"{layer.parameters:,}", f"{layer.flops:,}"]


@dataclass(repr=False)
class Summary:
    """What `summary` found. `layers[0]` is the whole model."""

    layers: list[Layer]
    parameters: int
    trainable: int
    flops: int

    def __str__(self) -> str:
        whole, *parts = map(_cells, self.layers)
        text = table(["layer", "type", "output", "parameters", "FLOPs"], parts, ["total", *whole[1:]], "<<<>>")
        return text if self.trainable == self.parameters else f"{text}\n{self.trainable:,} parameters are trainable."

    def __repr__(self) -> str:
        return f"Summary(parameters={self.parameters:,}, trainable={self.trainable:,}, flops={self.flops:,})"


class _Watcher:
    """Sees each Module's call through hooks, and each op as the thread's interceptor."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.open: list[Layer] = []

    def enter(self, name: str, module: Module, *_: Any) -> None:
        self.open.append(Layer(name, type(module).__name__, len(self.open)))
        self.layers.append(self.open[-1])

    def leave(self, module: Module, inputs: Any, output: Any) -> None:
        layer = self.open.pop()
        layer.shapes = ", ".join(str(tuple(leaf.shape)) for leaf in leaves(output) if isinstance(leaf, Tensor))
        layer.parameters = sum(parameter.numel() for parameter in module.parameters())  # a lazy layer has them only now

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> None:
        may_multiply = op.definition is not None or op.name in _MULTIPLY_ADDS
        if may_multiply and not any(isinstance(operand, Proxy) for operand in operands):
            flops = _flops(call_for(op, [None if o is None else as_operand(o, op)._spec for o in operands], params))
            for layer in self.open:
                layer.flops += flops


def summary(model: Module, example: Any, *more: Any, show: bool = True) -> Summary:
    """Run a model on an example batch, and print each layer's output shape, parameters and FLOPs.

    A model with several inputs takes them in turn, or as a tuple. FLOPs are those of the forward pass's matrix products
    and convolutions over the whole batch, two to a multiply-add. The model runs in eval mode, and is left as it was.
    """
    model, watcher, state = getattr(model, "__wrapped__", model), _Watcher(), local.state
    parameters = list(model.parameters())
    dtype = parameters[0].dtype if parameters else dtypes.get_default_dtype()
    inputs = default_convert([*(example if type(example) is tuple else [example]), *more])
    with contextlib.ExitStack() as undo, no_grad():
        undo.callback(set_rng_state, get_rng_state())
        for name, module in model.named_modules():
            undo.callback(setattr, module, "training", module.training)
            if module._call_hooks is None:  # even an empty set of hooks takes a Module off its quickest path
                undo.callback(vars(module).pop, "_call_hooks")
            undo.enter_context(module.register_forward_pre_hook(functools.partial(watcher.enter, name)))
            undo.enter_context(module.register_forward_hook(watcher.leave))
        undo.callback(setattr, state, "interceptor", state.interceptor)
        state.interceptor = watcher
        model.eval()
        model(*(converted(each, dtype) for each in inputs))
    trainable = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    result = Summary(watcher.layers, watcher.layers[0].parameters, trainable, watcher.layers[0].flops)
    if show:
        print(result)
    return result
