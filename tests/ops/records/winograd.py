"""Convolutions with enough channels and pixels to take Winograd's way."""

from tests.ops.records.products import _conv

RECORDS = [
    _conv("conv2d/winograd", (7, 17, 13, 12), (35, 17, 3, 3), padding=1),
    _conv("conv2d/winograd, unpadded and overpadded", (9, 32, 15, 9), (16, 32, 3, 3), padding=(0, 3)),
    _conv("conv2d/winograd by whole planes", (9, 203, 11, 9), (170, 203, 3, 3), padding=1),
    _conv("conv2d/winograd in strips", (5, 150, 16, 15), (140, 150, 3, 3), padding=1),
]
