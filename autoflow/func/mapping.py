"""`vmap`: run a function that is written for one sample on a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from autoflow.autograd.batching import Level, run_batched
from autoflow.autograd.dispatch import as_operand
from autoflow.autograd.interception import Interceptor
from autoflow.autograd.modes import grad_mode, is_grad_enabled
from autoflow.core.op import Op
from autoflow.core.sizes import axis_of
from autoflow.core.tensor import Tensor
from autoflow.func.containers import leaves, matched, refilled
from autoflow.func.replay import RandomReplay
from autoflow.ops.joining import cat
from autoflow.ops.random import GeneratorState


class _Mapping(Level, Interceptor):
    """A level that also decides what random draws mean. Those may have no mapped operand, so it sees every op."""

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__(size)
        self.randomness = randomness

    def __enter__(self) -> Self:
        Interceptor.__enter__(self)
        return Level.__enter__(self)

    def __exit__(self, *_: object) -> None:
        Level.__exit__(self)
        Interceptor.__exit__(self)

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        if GeneratorState not in map(type, operands):
            return super().intercept(op, operands, params)
        if self.randomness == "error":
            raise RuntimeError(f"vmap: {op} draws random numbers: pass randomness='different' or 'same'")
        if op.definition is not None:
            with grad_mode(op.differentiable and is_grad_enabled()):
                tensors = (x if x is None else as_operand(x, op) for x in operands)
                return op.definition(*tensors, **op.settings(params))
        if self.randomness == "same":
            return super().intercept(op, operands, params)
        return self.aside(run_batched, self, op, operands, params)


def _stacks(args: tuple[Any, ...], in_dims: Any) -> dict[int, Tensor]:
    """The mapped leaves by position, each with its mapped dimension first."""
    stacks = {}
    dims = matched("vmap", "in_dims", in_dims, args, spreads=True)
    for position, (leaf, dim) in enumerate(zip(leaves(args), dims, strict=True)):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor) or not isinstance(dim, int) or not -leaf.ndim <= dim < leaf.ndim:
            what = leaf._spec if isinstance(leaf, Tensor) else type(leaf).__name__
            raise ValueError(f"vmap: cannot map over dimension {dim!r} of a {what}: give it None in in_dims")
        stacks[position] = leaf.movedim(dim, 0) if dim else leaf
    sizes = [stack.shape[0] for stack in stacks.values()]
    if not sizes or any(size != sizes[0] for size in sizes):
        raise ValueError(f"vmap: the mapped dimensions have sizes {sizes}: give at least one, and all of one size")
    return stacks


def _unbatched(level: Level, result: Any, dim: int | None) -> Any:
    if dim is None:
        if level.maps(result):
            raise ValueError("vmap: out_dims is None for a result that differs between samples: give it a dimension")
        return result
    if not isinstance(result, Tensor):
        raise ValueError(f"vmap: the function must return tensors, got {type(result).__name__}")
    stack = level.stacked(result)
    return stack.movedim(0, axis_of("vmap", dim, stack.ndim)) if dim else stack


def vmap(
    func: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """A function that applies `func` to each slice of its arguments, all in one pass, and stacks the results.

    `in_dims` gives the dimension to slice, for all positional arguments or nested as they are, with None for
    those that the samples share. Keyword arguments are shared. `out_dims` says where the results get theirs.
    Random draws are an "error", or the "same" for all samples, or "different". `chunk_size` limits how many
    samples are computed at once.
    """
    if randomness not in ("error", "same", "different"):
        raise ValueError(f"vmap: unknown randomness {randomness!r}: use 'error', 'same' or 'different'")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size={chunk_size} is not positive")

    def run(stacks: dict[int, Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        with _Mapping(next(iter(stacks.values())).shape[0], randomness) as level:
            samples = (level.argument(stacks[i]) if i in stacks else leaf for i, leaf in enumerate(leaves(args)))
            results = func(*refilled(args, samples), **kwargs)
        # PyTorch lets a tuple of one dimension serve a result that is not a tuple.
        is_wrapped = isinstance(results, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
        dims = matched("vmap", "out_dims", out_dims[0] if is_wrapped else out_dims, results, spreads=True)
        return refilled(results, map(functools.partial(_unbatched, level), leaves(results), dims)), dims

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        stacks = _stacks(args, in_dims)
        if chunk_size is None:
            return run(stacks, args, kwargs)[0]
        chunks: list[list[Any]] = []
        replay = RandomReplay()
        for parts in zip(*(stack.split(chunk_size) for stack in stacks.values()), strict=True):
            with replay.again() if chunks and randomness == "same" else replay:
                results, dims = run(dict(zip(stacks, parts, strict=True)), args, kwargs)
            chunks.append(leaves(results))
        columns = zip(zip(*chunks, strict=True), dims, strict=True)
        return refilled(results, (parts[0] if dim is None else cat(parts, dim) for parts, dim in columns))

    return mapped
