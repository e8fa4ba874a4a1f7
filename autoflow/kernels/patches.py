"""The transforms of Winograd's F(2 x 2, 3 x 3), between the patches of images and 16 planes.

    transform(images, image, grid, first, count, channels, planes, plane, pitch, width, spacing, spare, bias)

does `channels` channels of `count` patches, from number `first` on. `grid` counts the patches: samples, rows and
columns. Images are contiguous and channels-last, and `image` is `[height, width, channels, top, left]`, where the last
two say how far before the image the first patch starts. `spare` stands in for the pixels outside it.

In elements, planes lie `plane` apart and patches `pitch` apart. A patch's channels come in panels of `width`, which lie
`spacing` apart and are read and written in whole vectors.
"""

import enum
import functools
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from autoflow.kernels import loader, target
from autoflow.kernels.emitting import Emitter, Part, Variable
from autoflow.kernels.lanes import I64, POINTER, Lanes
from autoflow.kernels.tile import smaller

Line = Sequence[Lanes]

_PIXELS_AHEAD = 64
"""Images are prefetched this far past a patch: its pixels are too scattered for the processor to foresee."""


class Transform(enum.Enum):
    INPUT = "4 x 4 pixels to planes"
    OUTPUT = "planes to 2 x 2 pixels, plus the bias"
    GRADIENT = "2 x 2 pixels to planes"


@functools.cache
def address_of(transform: Transform, dtype: np.dtype) -> int:
    return loader.load(f"{transform} {dtype}", lambda: _PatchEmitter(transform, dtype).emit())


def _from_inputs(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Line:
    return a - c, b + c, c - b, b - d


def _to_outputs(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Line:
    return a + b + c, b - c - d


def _from_outputs(a: Lanes, b: Lanes) -> Line:
    """The transpose of `_to_outputs`, but for the sign of the last, which the weight's transform restores."""
    return a, a + b, a - b, b


def _across(rule: Callable[..., Line], columns: Sequence[Line]) -> list[Line]:
    """A rule applied to each row of a matrix that is given by its columns."""
    return [rule(*row) for row in zip(*columns, strict=True)]


class _PatchEmitter:
    def __init__(self, transform: Transform, dtype: np.dtype) -> None:
        self.transform, self.dtype = transform, dtype
        arguments = [*[POINTER] * 3, *[I64] * 3, POINTER, *[I64] * 4, POINTER, POINTER]
        self.emitter = Emitter.function(arguments, target.VECTOR_BYTES // dtype.itemsize)
        self.builder = self.emitter.builder
        self.images, image, grid, self.first, self.count, self.channels, *rest = self.builder.function.args
        self.planes, self.plane, self.pitch, self.panel, self.spacing, self.spare, self.bias = rest
        self.height, self.width, self.depth, self.top, self.left = (self.emitter.word(image, i) for i in range(5))
        self.rows, self.columns = (self.emitter.word(grid, i) for i in (1, 2))
        self.lines: list[tuple[ir.Value, ir.Value]] = []
        """For each row of pixels under the current row of patches: where it starts, and whether it exists."""

    def _at(self, base: ir.Value, index: ir.Value | int, stride: ir.Value | int = 1) -> ir.Value:
        step = I64(stride) if isinstance(stride, int) else stride
        return self.emitter.at(base, index, self.builder.mul(step, I64(self.dtype.itemsize)))

    def emit(self) -> llvm.ModuleRef:
        emitter, builder, stop = self.emitter, self.builder, self.builder.add(self.first, self.count)
        last = builder.udiv(builder.sub(stop, I64(1)), self.columns)
        with emitter.loop(builder.udiv(self.first, self.columns), builder.add(last, I64(1))) as row:
            before = builder.sub(self.first, builder.mul(row, self.columns))
            start = builder.sub(before, smaller(builder, before, I64(0)))
            end = smaller(builder, self.columns, builder.add(before, self.count))
            with emitter.loop(I64(0), self.channels, emitter.count) as channel:
                self._find_lines(row, channel)
                panel = self._at(self.planes, builder.udiv(channel, self.panel), self.spacing)
                origin = self._at(self._at(panel, builder.urem(channel, self.panel)), builder.neg(before), self.pitch)
                run = functools.partial(self._run, start, end, origin, self._at(self.bias, channel))
                emitter.whole_or_part(builder.sub(self.channels, channel), run)
        return emitter.finish()

    def _find_lines(self, row: ir.Value, channel: ir.Value) -> None:
        builder, pitch = self.builder, self.builder.mul(self.width, self.depth)
        image = self._at(self._at(self.images, channel), builder.udiv(row, self.rows), builder.mul(self.height, pitch))
        top = builder.sub(builder.mul(builder.urem(row, self.rows), I64(2)), self.top)
        numbers = [builder.add(top, I64(i)) for i in range(4 if self.transform is Transform.INPUT else 2)]
        self.lines = [(self._at(image, y, pitch), builder.icmp_unsigned("<", y, self.height)) for y in numbers]

    def _pixels(self, patch: ir.Value, column: int) -> list[ir.Value]:
        """The addresses of one of a patch's columns."""
        builder = self.builder
        x = builder.sub(builder.add(builder.mul(patch, I64(2)), I64(column)), self.left)
        is_inside = builder.icmp_unsigned("<", x, self.width)
        for line, _ in self.lines[-2:]:  # the rows that no earlier patch covers
            self.emitter.prefetch(self._at(line, builder.add(x, I64(_PIXELS_AHEAD)), self.depth))
        return [
            builder.select(builder.and_(is_inside, exists), self._at(line, x, self.depth), self.spare)
            for line, exists in self.lines
        ]

    def _run(self, start: ir.Value, end: ir.Value, origin: ir.Value, bias: ir.Value, part: Part | None) -> None:
        """One vector of channels, along a row of patches whose first would lie at `origin` in the planes."""
        emitter, dtype = self.emitter, self.dtype

        def column(rule: Callable[..., Line], patch: ir.Value, j: int) -> Line:
            return rule(*(emitter.load(pixel, dtype, part) for pixel in self._pixels(patch, j)))

        def places(patch: ir.Value) -> list[ir.Value]:
            return [self._at(self._at(origin, patch, self.pitch), k, self.plane) for k in range(16)]

        def store(patch: ir.Value, rows: list[Line]) -> None:
            emitter.store_all(list(zip(places(patch), (x for row in rows for x in row), strict=True)), dtype, None)

        if self.transform is Transform.INPUT:  # neighbours share two columns
            shared = [Variable(value) for j in (0, 1) for value in column(_from_inputs, start, j)]
            with emitter.loop(start, end) as patch:
                old, new = [each.get() for each in shared], [column(_from_inputs, patch, j) for j in (2, 3)]
                store(patch, _across(_from_inputs, [old[:4], old[4:], *new]))
                for each, value in zip(shared, (*new[0], *new[1]), strict=True):
                    each.set(value)
        elif self.transform is Transform.GRADIENT:
            with emitter.loop(start, end) as patch:
                store(patch, _across(_from_outputs, [column(_from_outputs, patch, j) for j in (0, 1)]))
        else:
            offset = emitter.load(bias, dtype, part)
            with emitter.loop(start, end) as patch:
                values = [emitter.load(place, dtype) for place in places(patch)]
                rows = _across(_to_outputs, [_to_outputs(*values[j::4]) for j in range(4)])
                stores = [
                    (pixel, rows[i][j] + offset) for j in (0, 1) for i, pixel in enumerate(self._pixels(patch, j))
                ]
                emitter.store_all(stores, dtype, part)
