"""`export`: call a model on placeholders, and write the Graph that results."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from autoflow.autograd.modes import no_grad
from autoflow.checkpoint.atomic import File, replacing
from autoflow.core import dtypes
from autoflow.core.sizes import axis_of, known
from autoflow.core.tensor import Tensor
from autoflow.func.containers import mapped
from autoflow.graph.graph import Graph
from autoflow.nn.module import Module
from autoflow.onnx.conversion import Converter
from autoflow.onnx.writer import Node, Writer

Axes = Mapping[int, str] | Sequence[int]
_OPSETS = range(18, 24)


def _on_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    """Any mapping counts as a container, or the tensors in a tokenizer's result would be fixed in silence."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return mapped(visit, dict(leaf))
        return function(leaf) if isinstance(leaf, Tensor) else leaf

    return mapped(visit, nest)


def _named(role: str, value: Any, names: Sequence[str] | None) -> dict[str, Tensor]:
    """The tensors in a nested value, under the names given and then under default ones."""
    tensors: list[Tensor] = []
    _on_tensors(tensors.append, value)
    if not tensors or any(tensor.dtype is dtypes.string for tensor in tensors):
        raise TypeError(f"export: the {role} must be one or more tensors of numbers, got {value!r:.80}")
    defaults = [role] if len(tensors) == 1 else [f"{role}_{number}" for number in range(len(tensors))]
    chosen = [*(names or ()), *defaults[len(names or ()) :]]
    if isinstance(names, str) or len(set(chosen)) != len(chosen) or len(chosen) > len(tensors):
        raise ValueError(f"export: got {role}_names={names!r} for {len(tensors)} {role}(s): list distinct names")
    return dict(zip(chosen, tensors, strict=True))


def _batch_axes(model: Any, inputs: Mapping[str, Tensor]) -> dict[str, Axes]:
    """The batch dimension of the first input that has one, and of the others that agree with it."""
    axis = 0 if getattr(model, "batch_first", True) else 1
    least_rank = 3 if axis else 1  # a time-first matrix is one sequence, with no batch
    sizes = {name: tensor.shape[axis] for name, tensor in inputs.items() if tensor.ndim >= least_rank}
    return {name: {axis: "batch"} for name, size in sizes.items() if size == next(iter(sizes.values()))}


def _labels(name: str, rank: int, dynamic_axes: Mapping[str, Axes]) -> dict[int, str]:
    axes = dynamic_axes.get(name, {})
    labelled = axes if isinstance(axes, Mapping) else {axis: f"{name}_{axis}" for axis in axes}
    return {axis_of("export", axis, rank): label for axis, label in labelled.items()}


def _placeholders(
    graph: Graph, examples: Mapping[str, Tensor], dynamic_axes: Mapping[str, Axes]
) -> tuple[dict[str, Tensor], dict[Any, str]]:
    """A placeholder for each example, and the label of each free size. Sizes with one label are equal."""
    inputs: dict[str, Tensor] = {}
    sizes: dict[str, Any] = {}
    for number, (name, example) in enumerate(examples.items()):
        free = _labels(name, example.ndim, dynamic_axes)
        shape = [None if axis in free else size for axis, size in enumerate(example.shape)]
        inputs[name] = graph.placeholder(f"input_{number}", example.dtype, shape)
        for axis, label in free.items():
            size: Any = inputs[name].shape[axis]
            size.identity = sizes.setdefault(label, size).identity
    return inputs, {size: label for label, size in sizes.items()}


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()] if hasattr(model, "modules") else []
    try:
        if modes:
            model.eval()
        with no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _state(model: Any) -> list[tuple[str, Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()] if hasattr(model, "modules") else []


def _called(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        with _evaluating(model):
            return model(*args, **kwargs)
    except ValueError as error:
        error.add_note("export: if the model needs a size that is free, say which are with dynamic_axes={name: [axis]}")
        raise


def export(
    model: Module | Callable[..., Any],
    args: Any,
    path: File,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Axes] | None = None,
    opset_version: int = _OPSETS[0],
) -> None:
    """Write a model, as it computes in `eval()` mode, to a path or a binary file.

    `args` is an example input, or a tuple of the model's arguments. Each tensor in them becomes an input with its
    dtype and shape, and anything else is fixed. The batch size is left free: the first dimension, or the second if
    `model.batch_first` is False. `dynamic_axes` chooses others: `{"input": {0: "batch", 1: "length"}}`.

    An op with no mapping raises NotImplementedError, which names it.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("export: the onnx extra is missing: in a clone of autoflow, pip install '.[onnx]'")
    from autoflow.onnx.model import serialized

    if opset_version not in _OPSETS:
        raise ValueError(f"export: got opset_version={opset_version}: use {_OPSETS[0]} to {_OPSETS[-1]}")
    arguments = (args if isinstance(args, tuple) else (args,), kwargs or {})
    examples = _named("input", arguments, input_names)
    dynamic_axes = _batch_axes(model, examples) if dynamic_axes is None else dynamic_axes

    graph = Graph()
    inputs, size_names = _placeholders(graph, examples, dynamic_axes)
    builder, placeholders = graph._builder, iter(inputs.values())
    fed = {builder.port_of(placeholder): name for name, placeholder in inputs.items()}
    arguments = _on_tensors(lambda _: next(placeholders), arguments)
    outputs = _named("output", _called(model, *arguments), output_names)
    if wrong := (dynamic_axes.keys() - inputs.keys() - outputs.keys()) or (inputs.keys() & outputs.keys()):
        raise ValueError(f"export: {wrong.pop()!r} must name one of the inputs {[*inputs]} or outputs {[*outputs]}")

    writer = Writer([*inputs, *outputs])
    names = {builder.lifted[tensor]: name for name, tensor in _state(model) if tensor in builder.lifted}
    ports = [builder.port_of(builder.as_output(output, "export")) for output in outputs.values()]
    for name, value in zip(outputs, Converter(builder, writer, fed, names).convert(ports), strict=True):
        writer.nodes.append(Node("Identity", [value.name], [name], {}))

    for name, output in outputs.items():
        for axis, label in _labels(name, output.ndim, dynamic_axes).items():
            size_names.setdefault(output.shape[axis], label)

    def described(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        return {name: (x.dtype, [n if known(n) else size_names.get(n) for n in x.shape]) for name, x in tensors.items()}

    data = serialized(writer, described(inputs), described(outputs), opset_version)
    with replacing(path) as stream:
        stream.write(data)
