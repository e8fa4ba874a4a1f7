"""Lower 3 x 3 convolutions of stride 1 onto `kernels.native.winograd`, where that is quicker than the direct sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autoflow.compiler.products import OPERATIONS_PER_NANOSECOND, best_tile, even
from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.core.spec import channels_last
from autoflow.kernels import layout, packing, patches, reducers, target, tile
from autoflow.kernels.lanes import Lanes
from autoflow.kernels.patches import Transform

_ORDER = channels_last(4)
_TAPS_ORDER = (2, 0, 1, 3)
"""Weights of (3, 3, in, out) in this order are a plain transpose away from their usual layout."""
_LONGEST_PIXEL_BYTES = 2880
"""With more channels than this holds, a block's planes would not fit in scratch."""
_FEWEST_CHANNELS = 16
"""With fewer, the transforms cost what the products save."""
_FEWEST_PATCHES = 256
"""With fewer, transforming the weights does."""
_PLANES_BYTES = 192 << 10
"""A block's planes should sit in the second-level cache, beside the weights."""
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


def _parts(view: View, axis: int) -> list[View]:
    return [view.sliced(axis, index, 1) for index in range(view.shape[axis])]


def _transformed(builder: ir.Builder, taps: View) -> View:
    """Weights of (3, 3, in, out) as (4, 4, in, out)."""
    for axis in (0, 1):
        result = builder.temporary((4, 3 + axis, *taps.shape[2:]), taps.dtype)
        (a, b, c), outs = _parts(taps, axis), _parts(result, axis)
        builder.copy(outs[0], a)
        builder.map(_half_sum, outs[1], a, b, c)
        builder.map(_half_alternating_sum, outs[2], a, b, c)
        builder.copy(outs[3], c)
        taps = result
    return taps


def _transformed_back(builder: ir.Builder, planes: View) -> View:
    """The transpose of `_transformed`, with the sign of each last plane restored."""
    for axis in (0, 1):
        result = builder.temporary((3, 4 - axis, *planes.shape[2:]), planes.dtype, _TAPS_ORDER)
        (a, b, c, d), outs = _parts(planes, axis), _parts(result, axis)
        builder.map(_first_tap, outs[0], a, b, c)
        builder.map(_middle_tap, outs[1], b, c)
        builder.map(_last_tap, outs[2], b, c, d)
        planes = result
    return planes


class _Blocks:
    """The layout of a block of patches in scratch. Spare cache lines keep rows and planes out of each other's sets."""

    def __init__(self, y: View, x: View, padding: Sequence[int]) -> None:
        self.ins, self.outs, self.patches, size = x.shape[1], y.shape[1], math.prod(_grid(y)), x.dtype.itemsize
        self.dtype, self.line, lanes = x.dtype.numpy, 64 // size, target.VECTOR_BYTES // size
        self.geometry = (*y.shape[2:], self.outs, 0, 0), (*x.shape[2:], self.ins, *padding), _grid(y)
        fitting = _PLANES_BYTES // (16 * size * (self.ins + self.outs))
        self.block = max(1, fitting // _FEWEST_BLOCK_PATCHES) * _FEWEST_BLOCK_PATCHES
        outgrows_cache = 16 * size * self.ins * self.outs > 4 * _PLANES_BYTES
        if outgrows_cache and size * (self.ins + self.outs) <= 4096:  # so use each weight more often once it is fetched
            self.block *= 2
        self.nanoseconds = self.patches * 20 * self.ins * self.outs / lanes / OPERATIONS_PER_NANOSECOND

    def pitch(self, channels: int) -> int:
        lines = -(-channels // self.line)
        return (lines + (lines % 4 == 0)) * self.line

    def plane(self, pitch: int) -> int:
        return (-(-self.block * pitch // self.line) | 1) * self.line

    def code(self, shape: tile.Tile, order: tile.Order, second: Transform) -> list[int]:
        transforms = [patches.address_of(each, self.dtype) for each in (Transform.INPUT, second)]
        return [tile.address_of(shape, self.dtype, order), *transforms]

    def offsets(self, count: int, stride: int) -> tuple[int, ...]:
        return tuple(i * stride * self.dtype.itemsize for i in range(count))


def convolve(builder: ir.Builder, y: View, x: View, weight: View, bias: View | None, padding: Sequence[int]) -> None:
    """`y`, which is channels-last, = `x` correlated with `weight`, with `padding` zeros above and to the left."""
    blocks, dtype = _Blocks(y, x, padding), x.dtype
    ins, outs = blocks.ins, blocks.outs
    shape, width = best_tile(blocks.block, outs, dtype)
    order = _TAPS_ORDER if weight.strides[0] > weight.strides[1] else None
    planes, padded_outs = _transformed(builder, builder.dense(weight.arranged(2, 3, 1, 0), order)), even(outs, 1, width)
    packed = builder.temporary((16, ins * padded_outs), dtype)
    groups = (1, 16, ins * outs), (1, ins, outs), (1, outs, 1)
    sizes, pack = (ins, outs, ins, padded_outs, width, ins), packing.address_of(width, True, dtype.numpy)
    builder.launch("products.pack", dtype, 16, packed.numel / 4, [packed], planes, pack, *groups, *sizes)
    pitches = blocks.pitch(ins), blocks.pitch(outs)
    builder.launch(
        "winograd.convolve", dtype, -(-blocks.patches // blocks.block), blocks.nanoseconds,
        [y], builder.dense(x, _ORDER), packed, builder.dense(bias) if bias else 0,
        *blocks.code(shape, tile.Order.ROWS, Transform.OUTPUT), _ZEROS, *blocks.geometry,
        *(blocks.offsets(blocks.block, pitch) for pitch in pitches), blocks.offsets(ins, 1),
        blocks.block, *pitches, *map(blocks.plane, pitches), ins * padded_outs,
    )  # fmt: skip


def weight_gradient(builder: ir.Builder, weight: View, x: View, y: View, padding: Sequence[int]) -> None:
    """The transpose of `convolve` in its weight."""
    blocks, dtype = _Blocks(y, x, padding), x.dtype
    ins, outs = blocks.ins, blocks.outs
    shape, width = best_tile(ins, outs, dtype)
    # Each pass over a block adds to all the totals, so blocks are deep, and large totals are cut into strips.
    blocks.block = 48 if ins > 256 else 64
    wanted = min(8, max(1, (1 << 19) // (16 * ins * outs)), blocks.patches // blocks.block)
    share = even(blocks.patches, 1 << wanted.bit_length() - 1)
    splits = -(-blocks.patches // share)
    strip = even(outs, max(-(-outs // 128), 2 // splits), width)
    assert 16 * (blocks.plane(blocks.pitch(ins)) + blocks.plane(strip)) * dtype.itemsize < layout.SCRATCH_BYTES - 65536
    totals, pitch = builder.temporary((splits, 4, 4, ins, outs), dtype), blocks.pitch(ins)
    builder.launch(
        "winograd.weight_gradient", dtype, splits * -(-outs // strip), blocks.nanoseconds,
        [totals], builder.dense(x, _ORDER), builder.dense(y, _ORDER),
        *blocks.code(shape, tile.Order.COLUMNS, Transform.GRADIENT), _ZEROS, *blocks.geometry,
        blocks.offsets(ins, 1), blocks.offsets(ins, outs), blocks.offsets(blocks.block, pitch),
        blocks.block, pitch, blocks.plane(pitch), blocks.plane(strip), width, share, strip,
    )  # fmt: skip
    if splits > 1:
        partial, totals = totals, builder.temporary((1, *totals.shape[1:]), dtype)
        builder.map(None, totals, partial, reducer=reducers.SUM)
    builder.copy(weight, _transformed_back(builder, totals.arranged(1, 2, 3, 4)).arranged(3, 2, 0, 1))
