"""Build a layer in autoflow and in PyTorch with the same weights, and run both."""

import numpy as np
import torch

import autoflow as af


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def twins(build):
    """`build(T)` for autoflow and for PyTorch, with equal keys, and equal values that are not the starting ones."""
    torch.manual_seed(0)
    ours, theirs = build(af), build(torch)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    ours.load_state_dict({name: af.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    return ours, theirs


def tensors_in(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [] if result is None else [result]


def training_step(T, module, call, arrays):
    """One step of gradient descent. Returns the results, the gradients, and the state afterwards."""
    inputs = [T.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    module.zero_grad()
    results = tensors_in(call(T, module, *inputs))
    sum((result + 0.5).sin().sum() for result in results if result.requires_grad).backward()
    with T.no_grad():
        for parameter in module.parameters():
            parameter -= 0.01 * parameter.grad.tanh()
    gradients = [x.grad for x in (*inputs, *module.parameters()) if x.grad is not None]
    return [*results, *gradients, *module.state_dict().values()]
