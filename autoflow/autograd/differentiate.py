"""`backward` and `grad`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence

from autoflow.autograd import batching
from autoflow.autograd.modes import grad_mode
from autoflow.autograd.node import GraphNode, node_of
from autoflow.autograd.tape import Tape, laid_out_for, one_for
from autoflow.autograd.walk import Route, restore_saved
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor
from autoflow.hot import hot

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None

_accumulating = threading.RLock()
"""Threads may add to one `grad`, and kernels run without the GIL."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_accumulating.acquire, after_in_parent=_accumulating.release, after_in_child=_accumulating.release
    )

after_backward: list[Callable[[Iterable[Tensor]], None]] = []
"""Each is called at the end of every `backward`, with the tensors whose `grad` it was to fill."""


@hot
def _nodes(op: str, tensors: Sequence[Tensor], role: str, /) -> list[GraphNode]:
    nodes: list[GraphNode] = []
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: expected tensors as the {role}s, got {type(tensor).__name__}")
        node = node_of(tensor)
        if node is None:
            raise RuntimeError(
                f"{op}: {role} {len(nodes)}, a {tensor._spec}, does not require grad: "
                "set requires_grad on what it is computed from, and compute it outside no_grad"
            )
        nodes.append(node)
    return nodes


@hot
def _seeds(op: str, outputs: Sequence[Tensor], given: Seeds, /) -> list[Tensor | None]:
    seeds: list[Tensor | None]
    seeds = [None] * len(outputs) if given is None else [given] if isinstance(given, Tensor) else list(given)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"{op}: got {len(seeds)} gradients for {len(outputs)} outputs: give one each")
    checked: list[Tensor | None] = []
    for output in outputs:
        seed = seeds[len(checked)]
        if seed is None:
            if output._spec.ndim and output.numel() != 1:
                raise RuntimeError(
                    f"{op}: a {output._spec} is not a scalar: reduce it, or pass a gradient of that shape"
                )
        elif seed.shape != output.shape:
            raise RuntimeError(
                f"{op}: got a gradient of shape {tuple(seed.shape)} for an output of {tuple(output.shape)}"
            )
        checked.append(seed if seed is None else seed.to(output.dtype))
    return checked


@hot
def _differentiate(
    tape: Tape,
    seeds: Sequence[Tensor | None],
    targets: Sequence[GraphNode],
    retain: bool | None,
    create: bool,
    own: bool,
    /,
) -> dict[GraphNode, Tensor]:
    """The gradients at the targets. With `own`, each is in memory that nothing else uses."""
    retain = create if retain is None else retain
    runs_python = tape.runs_python
    for seed in seeds:
        runs_python = runs_python or (seed is not None and isinstance(seed, Proxy))
    if runs_python:
        return _walk(tape, seeds, targets, retain, create, own)
    return tape.run(seeds, targets, retain, create, own, local.state)


def _walk(
    tape: Tape, seeds: Sequence[Tensor | None], targets: Sequence[GraphNode], retain: bool, create: bool, own: bool
) -> dict[GraphNode, Tensor]:
    route = Route(tape.roots, {*targets, *tape.lost})
    with grad_mode(create):
        starts = [(root, one_for(root) if seed is None else seed) for root, seed in zip(tape.roots, seeds, strict=True)]
        flowed = route.flow(starts, restore_saved)
        gradients = {node: flowed[node] for node in targets if node in flowed}
        if own:
            gradients = {node: laid_out_for(node, gradient, copy=True) for node, gradient in gradients.items()}
    for node in () if retain else route.differentiated:
        node.saved = None if node.saved else node.saved
    return gradients


@hot
def _deliver(
    gradients: dict[GraphNode, Tensor], receivers: dict[GraphNode, Tensor], create: bool, chosen: bool, /
) -> None:
    """Add each gradient to its tensor's `grad`."""
    for node in gradients:
        tensor = receivers[node]
        if chosen and "_retained" in vars(tensor):  # its own hook has kept the gradient
            continue
        if tensor._grad is None or (total := tensor.grad) is None:
            tensor._grad = gradients[node]
        else:
            tensor._grad = _added(total, gradients[node], create)


def _added(total: Tensor, gradient: Tensor, create: bool) -> Tensor:
    with grad_mode(create):
        return total + gradient if create or total.requires_grad else total.add_(gradient)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of the sum of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    outputs = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    tape = Tape(_nodes("backward", outputs, "output"))
    receivers = tape.leaves
    if inputs is not None:
        chosen = [inputs] if isinstance(inputs, Tensor) else list(inputs)
        tape.lost.clear()
        receivers = dict(zip(_nodes("backward", chosen, "input"), chosen, strict=True))
    seeds = _seeds("backward", outputs, grad_tensors)
    gradients = _differentiate(tape, seeds, list(receivers), retain_graph, create_graph, True)
    with _accumulating:
        _deliver(gradients, receivers, create_graph, inputs is not None)
    for observe in after_backward:
        observe(receivers.values())


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of the sum of `outputs` with respect to each of `inputs`. No `grad` attribute changes.

    With `create_graph`, the results can be differentiated in turn. An input that the outputs do not depend
    on raises, or gets None with `allow_unused`, or zeros with `materialize_grads`. As in PyTorch, a result may be a
    view of one of `grad_outputs`.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported: use backward()")
    if is_grads_batched:
        settings = (retain_graph, create_graph, True, allow_unused, False, materialize_grads)
        return batching.mapped_over_seeds(lambda seeds: grad(outputs, inputs, seeds, *settings), grad_outputs)
    ends = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    starts = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    tape, targets = Tape(_nodes("grad", ends, "output")), _nodes("grad", starts, "input")
    tape.lost.clear()
    for index, node in enumerate(() if allow_unused or materialize_grads else targets):
        if node not in tape.numbers:
            raise RuntimeError(f"grad: the outputs do not depend on input {index}: pass allow_unused=True to get None")
    reached = _differentiate(tape, _seeds("grad", ends, grad_outputs), targets, retain_graph, create_graph, False)
    return tuple(
        tensor.new_zeros(tensor.shape)
        if node not in reached and (materialize_grads or not allow_unused)
        else reached.get(node)  # type: ignore[misc]
        for node, tensor in zip(targets, starts, strict=True)
    )
