"""Lower 3 x 3 convolutions of stride 1 onto `kernels.native.winograd`, where that is quicker than the direct sum.

Patches usually go a block at a time through all 16 planes, in scratch. Where the weights are too large to stay in
cache, whole planes are made instead, and multiplied as a batch of matrices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from autoflow.compiler.products import OPERATIONS_PER_NANOSECOND, best_tile, contract, even, index_group
from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.core.sizes import Shape
from autoflow.core.spec import channels_last
from autoflow.kernels import layout, packing, patches, pool, reducers, target, tile
from autoflow.kernels.lanes import Lanes
from autoflow.kernels.loop_body import Formula
from autoflow.kernels.pages import LINE_BYTES
from autoflow.kernels.patches import Transform

_ORDER = channels_last(4)
_PACKED_CHANNELS = 16
"""How many input channels of the weights one item packs."""
_LONGEST_PIXEL_BYTES = 2880
"""With more channels than this holds, a block's planes would not fit in scratch."""
_FEWEST_CHANNELS = 16
"""With fewer, the transforms cost what the products save."""
_FEWEST_PATCHES = 256
"""With fewer, transforming the weights does."""
_PLANES_BYTES = 192 << 10
"""A block's planes should sit in the second-level cache, beside the weights."""
_LARGE_WEIGHTS_BYTES = 2 << 20
_FEWEST_BLOCK_PATCHES = 24
_ZEROS = (0,) * (_LONGEST_PIXEL_BYTES // 8)


def _grid(y: View) -> tuple[int, int, int]:
    return y.shape[0], -(-y.shape[2] // 2), -(-y.shape[3] // 2)


def pays(y: View, weight: View) -> bool:
    """Whether to convolve this way, given that the stride, the dilation and the number of groups are all 1."""
    outs, ins, *taps = weight.shape
    if taps != [3, 3] or y.dtype not in (dtypes.float32, dtypes.float64):
        return False
    fits = max(outs, ins) * y.dtype.itemsize <= _LONGEST_PIXEL_BYTES
    return fits and min(outs, ins) >= _FEWEST_CHANNELS and math.prod(_grid(y)) >= _FEWEST_PATCHES


def _half_sum(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return (a + c + b) * 0.5


def _half_alternating_sum(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return (a + c - b) * 0.5


def _first_tap(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return a + (b + c) * 0.5


def _middle_tap(b: Lanes, c: Lanes) -> Lanes:
    return (b - c) * 0.5


def _last_tap(b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return (b + c) * 0.5 - d


def _planes(builder: ir.Builder, shape: Sequence[int], dtype: dtypes.DType) -> View:
    """A stack of matrices. A spare row keeps them out of each other's cache sets."""
    *outer, rows, columns = shape
    return builder.temporary((*outer, rows | 1, columns), dtype).sliced(len(outer), 0, rows)


def _combined(builder: ir.Builder, formula: Formula, *parts: View) -> View:
    result = builder.temporary(parts[0].shape, parts[0].dtype)
    builder.map(formula, result, *parts)
    return result


def _from_taps(builder: ir.Builder, a: View, b: View, c: View) -> Sequence[View]:
    return a, _combined(builder, _half_sum, a, b, c), _combined(builder, _half_alternating_sum, a, b, c), c


def _to_taps(builder: ir.Builder, a: View, b: View, c: View, d: View) -> Sequence[View]:
    """The transpose of `_from_taps`, with the sign of the last restored."""
    terms = (_first_tap, a, b, c), (_middle_tap, b, c), (_last_tap, b, c, d)
    return [_combined(builder, *each) for each in terms]


def _both_ways(builder: ir.Builder, rule: Callable[..., Sequence[View]], out: View, source: View) -> None:
    """Apply a rule along the first two axes. Every step has the same shape, so they all fuse."""

    def cells(view: View) -> list[list[View]]:
        return [[view.sliced(0, i, 1).sliced(1, j, 1) for j in range(view.shape[1])] for i in range(view.shape[0])]

    columns = [rule(builder, *column) for column in zip(*cells(source), strict=True)]
    for places, row in zip(cells(out), zip(*columns, strict=True), strict=True):
        for place, value in zip(places, rule(builder, *row), strict=True):
            builder.copy(place, value)


def _transformed(builder: ir.Builder, weight: View, width: int) -> View:
    """Weights as (4, 4, panel, in channel, out channel), with `width` of those to a panel."""
    (outs, ins), dtype = weight.shape[:2], weight.dtype
    panels, slabs, deep = -(-outs // width), -(-ins // _PACKED_CHANNELS), 9 * _PACKED_CHANNELS
    taps = builder.temporary((panels, slabs * _PACKED_CHANNELS, 3, 3, width), dtype)
    builder.launch(
        "products.pack", dtype, panels * slabs, taps.numel / 4, [taps],
        weight, packing.address_of(width, False, dtype.numpy),
        *(index_group(weight, axes, weight.shape) for axes in ([], [1, 2, 3], [0])),
        9 * ins, outs, deep, width, width, deep,
    )  # fmt: skip
    planes = _planes(builder, (4, 4, panels, ins, width), dtype)
    _both_ways(builder, _from_taps, planes, taps.sliced(1, 0, ins).arranged(2, 3, 0, 1, 4))
    return planes


def _image(view: View, padding: Sequence[int] = (0, 0)) -> Shape:
    return (*view.shape[2:], view.shape[1], *padding)


def _goes_whole(y: View, x: View) -> bool:
    """Whether the weights outgrow the cache, and whole planes would not be far larger."""
    ins, outs = x.shape[1], y.shape[1]
    return 16 * ins * outs * x.dtype.itemsize >= _LARGE_WEIGHTS_BYTES and math.prod(_grid(y)) <= 4 * min(ins, outs)


def _transform(
    builder: ir.Builder, kind: Transform, image: View, planes: View, grid: Shape,
    padding: Sequence[int] = (0, 0), bias: View | None = None,
) -> None:  # fmt: skip
    """Between a whole channels-last image and planes of (4, 4, panel, patch, channel)."""
    _, plane, spacing, pitch, _ = planes.strides
    builder.launch(
        "winograd.transform", image.dtype, math.prod(grid), planes.numel / 8,
        [image if kind is Transform.OUTPUT else planes], image, planes, bias or 0,
        patches.address_of(kind, image.dtype.numpy), _ZEROS, _image(image, padding), grid, plane, pitch, pitch, spacing,
    )  # fmt: skip


def _input_planes(builder: ir.Builder, x: View, grid: Shape, padding: Sequence[int]) -> View:
    planes = _planes(builder, (4, 4, 1, math.prod(grid), _pitch(x.shape[1], x.dtype)), x.dtype)
    _transform(builder, Transform.INPUT, builder.dense(x, _ORDER), planes, grid, padding)
    return planes.sliced(4, 0, x.shape[1])


def _convolve_whole(builder: ir.Builder, y: View, x: View, weight: View, bias: View | None, padding: Shape) -> None:
    count, outs = math.prod(grid := _grid(y)), y.shape[1]
    _, width = best_tile(count, outs, y.dtype)
    inputs, weights = _input_planes(builder, x, grid, padding), _transformed(builder, weight, width)
    outputs = _planes(builder, (4, 4, -(-outs // width), count, width), y.dtype)
    contract(
        builder, outputs.arranged(0, 1, 2, 3, 4, None),
        inputs.expanded((*outputs.shape[:4], x.shape[1])).arranged(0, 1, 2, 3, None, 4),
        weights.arranged(0, 1, 2, None, 4, 3),
    )  # fmt: skip
    _transform(builder, Transform.OUTPUT, y, outputs, grid, bias=bias)


def _whole_totals(builder: ir.Builder, x: View, y: View, padding: Sequence[int]) -> View:
    count, ins, outs = math.prod(grid := _grid(y)), x.shape[1], y.shape[1]
    _, width = best_tile(ins, outs, y.dtype)
    inputs, panels = _input_planes(builder, x, grid, padding), -(-outs // width)
    gradients = _planes(builder, (4, 4, panels, count, width), y.dtype)
    _transform(builder, Transform.GRADIENT, builder.dense(y, _ORDER), gradients, grid)
    totals = _planes(builder, (4, 4, ins, panels * width), y.dtype)
    contract(
        builder, totals.split(3, panels).arranged(0, 1, 3, 2, 4, None),
        inputs.expanded((4, 4, panels, count, ins)).arranged(0, 1, 2, 4, None, 3),
        gradients.arranged(0, 1, 2, None, 4, 3),
    )  # fmt: skip
    return totals.sliced(3, 0, outs)


def _pitch(channels: int, dtype: dtypes.DType) -> int:
    """Whole cache lines, of a number that keeps rows out of each other's sets."""
    line = LINE_BYTES // dtype.itemsize
    lines = -(-channels // line)
    return (lines + (lines % 4 == 0)) * line


class _Blocks:
    """The layout of a block of patches in scratch. Spare cache lines keep rows and planes out of each other's sets."""

    def __init__(self, y: View, x: View, padding: Sequence[int]) -> None:
        self.ins, self.outs, self.patches, size = x.shape[1], y.shape[1], math.prod(_grid(y)), x.dtype.itemsize
        self.dtype, self.line, lanes = x.dtype.numpy, LINE_BYTES // size, target.VECTOR_BYTES // size
        self.geometry = _image(y), _image(x, padding), _grid(y)
        fitting = _PLANES_BYTES // (16 * size * (self.ins + self.outs))
        self.block = max(1, fitting // _FEWEST_BLOCK_PATCHES) * _FEWEST_BLOCK_PATCHES
        outgrows_cache = 16 * size * self.ins * self.outs > 4 * _PLANES_BYTES
        if outgrows_cache and size * (self.ins + self.outs) <= 4096:  # so use each weight more often once it is fetched
            self.block *= 2
        self.nanoseconds = self.patches * 20 * self.ins * self.outs / lanes / OPERATIONS_PER_NANOSECOND

    def plane(self, pitch: int) -> int:
        return (-(-self.block * pitch // self.line) | 1) * self.line

    def code(self, shape: tile.Tile, order: tile.Order, second: Transform) -> list[int]:
        transforms = [patches.address_of(each, self.dtype) for each in (Transform.INPUT, second)]
        return [tile.address_of(shape, self.dtype, order), *transforms]

    def offsets(self, count: int, stride: int) -> tuple[int, ...]:
        return tuple(i * stride * self.dtype.itemsize for i in range(count))


def _convolve_blocks(builder: ir.Builder, y: View, x: View, weight: View, bias: View | None, padding: Shape) -> None:
    blocks, dtype = _Blocks(y, x, padding), x.dtype
    ins, outs = blocks.ins, blocks.outs
    shape, width = best_tile(blocks.block, outs, dtype)
    packed = _transformed(builder, weight, width)
    pitches = _pitch(ins, dtype), _pitch(outs, dtype)
    builder.launch(
        "winograd.convolve", dtype, -(-blocks.patches // blocks.block), blocks.nanoseconds,
        [y], builder.dense(x, _ORDER), packed, bias or 0,
        *blocks.code(shape, tile.Order.ROWS, Transform.OUTPUT), _ZEROS, *blocks.geometry,
        *(blocks.offsets(blocks.block, pitch) for pitch in pitches), blocks.offsets(ins, 1),
        blocks.block, *pitches, *map(blocks.plane, pitches), packed.strides[1], packed.strides[2] // width,
    )  # fmt: skip


def _blocked_totals(builder: ir.Builder, x: View, y: View, padding: Sequence[int]) -> View:
    blocks, dtype = _Blocks(y, x, padding), x.dtype
    ins, outs = blocks.ins, blocks.outs
    # Each pass over a block adds to all the totals, so blocks are deep, and large totals are cut into strips.
    blocks.block = 48 if ins > 256 else 64
    wanted = min(8, max(1, (1 << 19) // (16 * ins * outs)), max(1, blocks.patches // (4 * max(ins, outs))))
    share = even(blocks.patches, 1 << wanted.bit_length() - 1)
    splits = -(-blocks.patches // share)
    strips = max(-(-outs // 128), -(-pool.get_num_threads() // splits))
    shape, width = best_tile(ins, -(-outs // strips), dtype)
    strip = even(outs, strips, width)
    assert 16 * (blocks.plane(_pitch(ins, dtype)) + blocks.plane(strip)) * dtype.itemsize < layout.SCRATCH_BYTES - 65536
    totals, pitch = _planes(builder, (splits, 4, 4, ins, outs), dtype), _pitch(ins, dtype)
    builder.launch(
        "winograd.weight_gradient", dtype, splits * -(-outs // strip), blocks.nanoseconds,
        [totals], builder.dense(x, _ORDER), builder.dense(y, _ORDER),
        *blocks.code(shape, tile.Order.COLUMNS, Transform.GRADIENT), _ZEROS, *blocks.geometry,
        blocks.offsets(ins, 1), blocks.offsets(ins, outs), blocks.offsets(blocks.block, pitch),
        blocks.block, pitch, blocks.plane(pitch), blocks.plane(strip), width, share, strip, totals.strides[2],
    )  # fmt: skip
    if splits > 1:
        partial, totals = totals, _planes(builder, (1, *totals.shape[1:]), dtype)
        builder.map(None, totals, partial, reducer=reducers.SUM)
    return totals.arranged(1, 2, 3, 4)


def convolve(builder: ir.Builder, y: View, x: View, weight: View, bias: View | None, padding: Sequence[int]) -> None:
    """`y`, which is channels-last, = `x` correlated with `weight`, with `padding` zeros above and to the left."""
    way = _convolve_whole if _goes_whole(y, x) else _convolve_blocks
    way(builder, y, x, weight, bias and builder.dense(bias), tuple(padding))


def weight_gradient(builder: ir.Builder, weight: View, x: View, y: View, padding: Sequence[int]) -> None:
    """The transpose of `convolve` in its weight."""
    totals = (_whole_totals if _goes_whole(y, x) else _blocked_totals)(builder, x, y, padding)
    taps = builder.temporary((x.shape[1], 3, 3, y.shape[1]), x.dtype)
    _both_ways(builder, _to_taps, taps.arranged(1, 2, 0, 3), totals)
    builder.copy(weight, taps.arranged(3, 0, 1, 2))
