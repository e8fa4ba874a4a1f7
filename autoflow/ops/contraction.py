"""Sums of products beyond `matmul`, which they are all brought onto."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import sizes
from autoflow.core.op import composite
from autoflow.core.sizes import as_shape, axis_of, known
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import add
from autoflow.ops.diagonals import diagonal
from autoflow.ops.joining import stack
from autoflow.ops.products import bmm, matmul, mm

Labels = list[Hashable]


class _Term(NamedTuple):
    """A tensor with a label for each dimension."""

    tensor: Tensor
    labels: Labels

    def sizes(self, labels: Labels) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Labels) -> Tensor:
        """The dimensions in the order given, with one of size 1 for each label that this term lacks."""
        moved = self.tensor.permute([self.labels.index(label) for label in labels if label in self.labels])
        return moved.reshape([self.sizes([label])[0] if label in self.labels else 1 for label in labels])

    def summed(self, needed: Labels) -> _Term:
        """Summed over the labels that are not needed."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Term(self.tensor.sum(axes, dtype=self.tensor.dtype), kept) if axes else self


def _product(left: _Term, right: _Term, needed: Labels) -> _Term:
    """The product of two terms, summed over the labels that are not needed."""
    left, right = left.summed(needed + right.labels), right.summed(needed + left.labels)
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    labels = batch + rows + columns
    if not inner:
        return _Term(left.arranged(labels) * right.arranged(labels), labels)
    depth, leading = math.prod(left.sizes(inner)), left.sizes(batch)
    first = left.arranged(batch + rows + inner).reshape(*leading, math.prod(left.sizes(rows)), depth)
    second = right.arranged(batch + inner + columns).reshape(*leading, depth, math.prod(right.sizes(columns)))
    return _Term(matmul(first, second).reshape(left.sizes(batch + rows) + right.sizes(columns)), labels)


def _without_repeats(op: str, term: _Term) -> _Term:
    """The diagonal over the dimensions that share a label."""
    for first, second in itertools.combinations(range(len(term.labels)), 2):
        if (label := term.labels[first]) == term.labels[second]:
            if term.tensor.shape[first] != term.tensor.shape[second]:
                raise RuntimeError(f"{op}: {label!r} names dimensions of different sizes in {tuple(term.tensor.shape)}")
            rest = [other for axis, other in enumerate(term.labels) if axis not in (first, second)]
            return _without_repeats(op, _Term(diagonal(term.tensor, 0, first, second), [*rest, label]))
    return term


def _contracted(op: str, given: Sequence[_Term], output: Labels) -> Tensor:
    """The product of all terms, summed over the labels that `output` lacks. A size of 1 broadcasts."""
    given = [_without_repeats(op, term) for term in given]
    extents: dict[Hashable, int] = {}
    for label, size in (pair for term in given for pair in zip(term.labels, term.tensor.shape, strict=True)):
        if extents.setdefault(label, size) == 1:
            extents[label] = size
        elif size != 1 and size != extents[label]:
            shapes = " and ".join(str(tuple(term.tensor.shape)) for term in given)
            raise RuntimeError(f"{op}: in {shapes}, the matching sizes {extents[label]} and {size} differ")
    terms = []
    for term in given:
        labels = [label for label in term.labels if extents[label] == 1 or not term.sizes([label])[0] == 1]  # noqa: SIM201
        terms.append(_Term(term.tensor.reshape(term.sizes(labels)), labels))

    def needed_after(pair: tuple[int, int]) -> Labels:
        return output + [label for i, term in enumerate(terms) if i not in pair for label in term.labels]

    def result_size(pair: tuple[int, int]) -> int:
        labels = {*terms[pair[0]].labels, *terms[pair[1]].labels}.intersection(needed_after(pair))
        return math.prod(extents[label] for label in labels if known(extents[label]))

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _product(terms[first], terms[second], needed_after(pair))
        del terms[second]
    return terms[0].summed(output).arranged(output)


def _labels_of(subscripts: str, hidden: int) -> Labels:
    """The letters, and for an ellipsis `hidden` numbers that count from its right end, as broadcasting does."""
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


@composite()
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    parts = inputs.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*parts, result)):
        raise RuntimeError(f"einsum: cannot read {equation!r}: write it like 'bij,bjk->bik' or '...i,...i'")
    hidden = [x.ndim - len(part.replace("...", "")) for x, part in zip(operands, parts, strict=False)]
    terms = [_Term(x, _labels_of(part, count)) for x, part, count in zip(operands, parts, hidden, strict=False)]
    if len(parts) != len(operands) or any(len(term.labels) != term.tensor.ndim for term in terms):
        raise RuntimeError(f"einsum: {equation!r} does not describe {[tuple(x.shape) for x in operands]}")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    output = _labels_of(result, max(hidden))
    if len(set(output)) < len(output) or not set(result) <= {*inputs, "."}:
        raise RuntimeError(f"einsum: each letter after the arrow in {equation!r} must come once, and from an input")
    return _contracted("einsum", terms, output)


def einsum(equation: str, *operands: Any) -> Tensor:
    """A sum of products in Einstein's notation, such as "bij,bjk->bik". The pair with the least result goes first."""
    tensors = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not isinstance(equation, str) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(
            f"einsum: expected a string and tensors, got {[type(x).__name__ for x in (equation, *tensors)]}"
        )
    return apply(_einsum, tensors, (equation,))


@composite()
def _tensordot(a: Tensor, b: Tensor, *, pairs: tuple[tuple[int, int], ...]) -> Tensor:
    partners = {second: first for first, second in pairs}
    left: Labels = list(range(a.ndim))
    right: Labels = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    output = [label for label in left + right if label not in partners.values()]
    return _contracted("tensordot", [_Term(a, left), _Term(b, right)], output)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The product summed over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    chosen = (list(range(-dims, 0)), list(range(dims))) if isinstance(dims, int) else dims
    first, second = (
        [axis_of("tensordot", dim, x.ndim) for dim in as_shape((some,))] for x, some in zip((a, b), chosen, strict=True)
    )
    if not len(first) == len(second) == len(set(first)) == len(set(second)) or (isinstance(dims, int) and dims < 0):
        raise RuntimeError(f"tensordot: cannot pair the dimensions {dims}: name equally many distinct ones")
    return apply(_tensordot, (a, b), (tuple(zip(first, second, strict=True)),))


def inner(input: Tensor, other: Tensor) -> Tensor:
    """The product summed over the last dimension of both."""
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"outer: expected two vectors, got {tuple(input.shape)} and {tuple(vec2.shape)}")
    return input.unsqueeze(1) * vec2


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    if input.ndim != 2 or vec.ndim != 1:
        raise RuntimeError(f"mv: expected a matrix and a vector, got {tuple(input.shape)} and {tuple(vec.shape)}")
    return matmul(input, vec)


def _added(op: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if sizes.differ(sizes.broadcast(op, input.shape, product.shape), product.shape):
        raise RuntimeError(f"{op}: {tuple(input.shape)} does not broadcast to the product's {tuple(product.shape)}")
    if beta == 0:  # NaN in the input is then ignored, since it may be uninitialised
        input = input.masked_fill(input.new_ones((), dtype=bool), 0)
    return add(product if alpha == 1 else product * alpha, input, alpha=beta)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2)."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mv(mat, vec)."""
    return _added("addmv", input, mv(mat, vec), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by that."""
    rank = max(input.ndim, other.ndim)
    first, second = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    blocks = input.reshape([n for size in first for n in (size, 1)])
    product = blocks * other.reshape([n for size in second for n in (1, size)])
    return product.reshape([m * n for m, n in zip(first, second, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along a dimension of size 3: the first such, unless one is given."""
    axis = next((axis for axis, size in enumerate(input.shape) if size == 3), -1) if dim is None else dim
    if input.ndim != other.ndim or input.size(axis) != 3 or other.size(axis) != 3:
        shapes = f"{tuple(input.shape)} and {tuple(other.shape)}"
        raise RuntimeError(f"cross: expected equal ranks and a size of 3 along dimension {axis}, got {shapes}")
    a, b = input.unbind(axis), other.unbind(axis)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)


ger = outer

__all__ = ["addmm", "addmv", "baddbmm", "cross", "einsum", "ger", "inner", "kron", "mv", "outer", "tensordot"]
