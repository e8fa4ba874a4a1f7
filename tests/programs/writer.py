"""Writes random programs as Python text, running each line on PyTorch to learn its shape.

Inputs are small whole numbers, so most values are exact on both sides. Ops with a jump in their value or their
gradient get only such operands. Whether `reshape` aliases is up to each library, so its result is never named.
"""

import dataclasses
import math

import numpy as np
import torch

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 31, 33, 48, 64, 65, 127, 129, 130, 257, 385, 1025, 1100, 8193]
MOST_ELEMENTS = 150_000
LARGEST_EXACT, LARGEST = 2048, 100_000
FLOATS = ["float32"] * 5 + ["float64"] * 2
OTHERS = ["int64", "bool", "float64", "float32", "uint8", "int32", "int8", "int16", "float16", "bfloat16"]


@dataclasses.dataclass
class Input:
    shape: tuple
    dtype: str
    tracked: bool
    order: tuple
    """Its axes in memory, outermost first."""
    step: int
    bounds: tuple = (-3, 4)

    def values(self, seed):
        low, high = self.bounds
        return np.random.default_rng(seed).integers(max(low, 0) if self.dtype == "uint8" else low, high, self.shape)

    def tensor(self, T, seed):
        """It starts one element into its memory, and any gaps hold a value that would be noticed."""
        values = self.values(seed).transpose(self.order)
        memory = np.full(1 + values.size * self.step, 99)
        memory[1 :: self.step] = values.ravel()
        stored = T.tensor(memory).to(getattr(T, self.dtype))[1 :: self.step].reshape(values.shape)
        return stored.permute(np.argsort(self.order).tolist()).detach().requires_grad_(self.tracked)


@dataclasses.dataclass
class Program:
    inputs: dict
    lines: list
    results: list
    """Names or expressions."""
    is_functional: bool
    """Whether it neither writes nor reads values."""
    epsilon: float
    """That of its coarsest float."""
    cancelled: float
    """The largest sum of the sizes of rounded terms, by which the error of their own sum goes."""
    threads: int
    magnification: int
    """By how much its work seems larger than it is to the compiler, which shares and chains only large work."""

    def __repr__(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        header = [f"# {name} = {described}" for name, described in self.inputs.items()]
        header.append(f"# on {self.threads} thread(s), magnified {self.magnification} times")
        return "\n".join(["", *header, f"def program({', '.join(self.inputs)}):", *(f"    {line}" for line in body)])

    def tensors(self, T):
        return [described.tensor(T, seed) for seed, described in enumerate(self.inputs.values())]

    def function(self, T, **helpers):
        namespace = vocabulary(T) | helpers
        exec(repr(self), namespace)
        return namespace["program"]


def weighted(T, y):
    """A scalar that depends unevenly on every element."""
    return (y * (T.arange(y.numel()) % 5 - 1).reshape(y.shape)).sum()


def vocabulary(T):
    def gradients(ys, xs, again=False):
        totals = [weighted(T, y) for y in ys if y.requires_grad]
        if not totals:
            return [T.zeros_like(x) for x in xs]
        found = T.autograd.grad(totals, xs, retain_graph=True, create_graph=again, materialize_grads=True)
        return [gradient.clone() if again else gradient for gradient in found]

    # autoflow writes as if the source had been copied first, which PyTorch must be told to do.
    return {"T": T, "F": T.nn.functional, "gradients": gradients, "source": T.clone if T is torch else lambda x: x}


def keeping_saved_values():
    """PyTorch then gives the true gradient even if a saved tensor is overwritten."""
    return torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)


class Writer:
    def __init__(self, random):
        self.random, self.namespace = random, vocabulary(torch)
        self.inputs, self.lines, self.names = {}, [], []
        self.inexact = set()  # addresses of storages
        self.is_functional, self.epsilon = True, torch.finfo(torch.float64).eps
        self.cancelled = 1.0
        self.number, self.pick = random.randint, random.choice
        self.dtype, self.tracks = self.pick(FLOATS), not self.sometimes(4)

    def sometimes(self, one_in):
        return self.number(1, one_in) == one_in

    def order(self, rank):
        return tuple(self.random.sample(range(rank), rank))

    def sizes(self, rank, room=MOST_ELEMENTS):
        shape = []
        for _ in range(rank):
            fitting = [size for size in SIZES if size * math.prod(filter(None, shape)) <= max(room, 1)]
            shape.append(0 if self.sometimes(80) else self.pick(fitting))
        return tuple(shape[axis] for axis in self.order(rank))

    def value(self, expression):
        return eval(expression, self.namespace)

    def shape(self, expression):
        return tuple(self.value(expression).shape)

    def is_exact(self, *expressions):
        names = {name for expression in expressions for name in compile(expression, "", "eval").co_names}
        return not any(self.value(name).untyped_storage().data_ptr() in self.inexact for name in names & {*self.names})

    def note(self, name, exact):
        value = self.value(name).detach()
        if value.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(value.dtype).eps)
            if not exact or (value.abs() > min(LARGEST_EXACT, 1 / torch.finfo(value.dtype).eps)).any():
                self.inexact.add(value.untyped_storage().data_ptr())

    def new_input(self, shape, dtype=None, **settings):
        dtype = dtype or (self.pick(OTHERS) if self.sometimes(8) else self.dtype)
        order = self.order(len(shape)) if self.sometimes(3) else tuple(range(len(shape)))
        tracked = self.tracks and "float" in dtype and not self.sometimes(4)
        name, described = f"x{len(self.inputs)}", Input(shape, dtype, tracked, order, 1 + self.sometimes(6), **settings)
        self.namespace[name] = described.tensor(torch, len(self.inputs))
        self.inputs[name] = described
        self.names.insert(0, name)
        self.note(name, True)
        return name

    def define(self, expression, *, smooth=False, jumps=False):
        """Name a value, unless it is unsuitable or PyTorch refuses it."""
        exact = self.is_exact(expression)
        if jumps and not exact:
            return
        try:
            value = self.value(expression)
        except (RuntimeError, IndexError, TypeError):
            return
        if value.numel() <= 4 * MOST_ELEMENTS and (value.detach().double().abs() <= LARGEST).all():
            name = f"v{len(self.lines)}"
            self.namespace[name] = value
            self.names.append(name)
            self.lines.append(f"{name} = {expression}")
            self.note(name, exact and not smooth)
            if not exact and value.numel() and ".sum(" in expression:
                sizes = self.value(expression.replace(".sum(", ".double().abs().sum("))
                self.cancelled = max(self.cancelled, sizes.abs().max().item())

    def recent(self):
        return self.pick(self.names[::-1]) if self.sometimes(3) else self.names[-1]

    def factors(self, count):
        divisors = [size for size in range(1, min(count, 300) + 1) if count % size == 0]
        first = self.pick(divisors or [1])
        return (first, count // first)[:: self.pick([1, -1])]

    def cut(self, size, length):
        step = 2 if 0 < 2 * length - 1 <= size and self.sometimes(3) else 1
        span = max(0, (length - 1) * step + 1)
        start = self.pick([0, size - span, (size - span) // 2])
        return ":" if length == size else f"{start}:{start + span}:{step}"

    def viewed(self, x):
        """A view that is one in any layout."""
        shape = self.shape(x)
        if not shape:
            return f"{x}[None]"
        axis = self.number(0, len(shape) - 1)
        before, size = ":, " * axis, shape[axis]
        return self.pick([
            lambda: f"{x}.permute({self.order(len(shape))})",
            lambda: f"{x}[{before}{self.cut(size, self.pick([max(size - 1, 0), size // 2, min(size, 1)]))}]",
            lambda: f"{x}[{before}{self.number(-size, size - 1) if size else ':'}]",
            lambda: f"{x}.unflatten({axis}, {self.factors(size)})",
            lambda: f"{x}.unsqueeze({axis})",
            lambda: f"{x}.chunk(2, {axis})[-1]",
        ])()  # fmt: skip

    def operand(self):
        x = self.recent()
        if self.sometimes(5):
            x = self.viewed(x)
        return f"{x}.reshape({self.factors(self.value(x).numel())})" if self.sometimes(7) else x

    def fitting(self, shape, *, broadcasts=True, dtype=None):
        """An operand of a shape, from an earlier value if one will do."""
        if broadcasts and self.sometimes(3):
            shape = tuple(1 if self.sometimes(2) else size for size in shape)
        ways = []
        for name in reversed(self.names):
            have = self.shape(name)
            if dtype not in (None, self.dtype_of(name)):
                continue
            if have == shape or (
                broadcasts
                and len(have) <= len(shape)
                and all(a in (1, b) for a, b in zip(have[::-1], shape[::-1], strict=False))
            ):
                ways.append(lambda name=name: name)
            if math.prod(have) == math.prod(shape) and len(have) > 1:
                ways.append(lambda name=name: f"{name}.mT.reshape({shape})")
            if math.prod(have) == math.prod(shape) and have != shape:
                ways.append(lambda name=name: f"{name}.reshape({shape})")
            elif len(have) == len(shape) and have != shape and all(map(int.__ge__, have, shape)):
                ways.append(lambda name=name, have=have: f"{name}[{', '.join(map(self.cut, have, shape))}]")
        return self.pick(ways)() if ways and not self.sometimes(4) else self.new_input(shape, dtype)

    def dtype_of(self, expression):
        return str(self.value(expression).dtype).removeprefix("torch.")

    def program(self):
        made = [name for name in self.names if name not in self.inputs]
        results = [name for name in made if name == made[-1] or self.sometimes(4)]
        written = [] if self.is_functional else list(self.inputs)
        tracked = [name for name, described in self.inputs.items() if described.tracked]
        slopes = (
            [f"*gradients([{', '.join(results + written)}], [{', '.join(tracked)}])"]
            if tracked and not self.sometimes(5)
            else []
        )
        machine = self.pick([1, 2, 2, 3, 4]), self.pick([1, 30, 1000, 10**6])
        rounding = self.epsilon, self.cancelled
        return Program(self.inputs, self.lines, results + written + slopes, self.is_functional, *rounding, *machine)
