"""Transposed convolution, which is the gradient of a convolution in its input."""

from __future__ import annotations

from autoflow.core.sizes import differ, known
from autoflow.core.tensor import Tensor
from autoflow.ops.checks import require_floating
from autoflow.ops.convolution import Geometry, Sizes, input_gradient, per_dimension
from autoflow.ops.views import spread
from autoflow.ops.windows import along


def least_size(size: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    """The size of a result along one dimension, without `output_padding`."""
    return (size - 1) * stride - 2 * padding + (taps - 1) * dilation + 1


def _require_fit(op: str, rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    require_floating(op, x._spec, weight._spec, None if bias is None else bias._spec)
    if not x.ndim == weight.ndim == rank + 2 or x.shape[1] != weight.shape[0] or groups < 1 or x.shape[1] % groups != 0:
        raise RuntimeError(
            f"{op}: got an input of {tuple(x.shape)} and a weight of {tuple(weight.shape)}: both need {rank + 2} "
            f"dimensions, and the weight's first is the input's channels, which groups={groups} must divide"
        )
    if bias is not None and differ(bias.shape, (weight.shape[1] * groups,)):
        raise RuntimeError(f"{op}: a bias of {tuple(bias.shape)} does not suit {weight.shape[1] * groups} channels")


def _transposed(
    rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes, output_padding: Sizes,
    groups: int, dilation: Sizes,
) -> Tensor:  # fmt: skip
    if x.ndim == rank + 1:
        return _transposed(rank, x[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    op = f"conv_transpose{rank}d"
    _require_fit(op, rank, x, weight, bias, groups)
    steps, gaps = per_dimension(op, "stride", stride, rank), per_dimension(op, "dilation", dilation, rank)
    cuts, extras = (
        per_dimension(op, "padding", padding, rank, 0),
        per_dimension(op, "output_padding", output_padding, rank, 0),
    )
    shape = [x.shape[0], weight.shape[1] * groups]
    for axis, (step, cut, gap, extra) in enumerate(zip(steps, cuts, gaps, extras, strict=True), 2):
        if extra >= max(step, gap):
            raise RuntimeError(f"{op}: got output_padding={output_padding}: keep it below the stride or the dilation")
        shape.append(least_size(x.shape[axis], weight.shape[axis], step, cut, gap) + extra)
        if known(shape[-1], x.shape[axis]) and min(shape[-1], x.shape[axis]) < 1:
            raise RuntimeError(f"{op}: padding={padding} leaves nothing of {tuple(x.shape)}: pad it less")
        if extra >= step:  # the convolution of the result would be longer than x
            x = spread(x, axis, 0, 1, x.shape[axis] + extra // step)
    result = input_gradient(x, weight, shape, Geometry(steps, tuple(zip(cuts, cuts, strict=True)), gaps, groups))
    return result if bias is None else result + along(bias, 1, result.ndim)


def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, for (N, C, L) and a weight of (C, out_channels / groups, *taps)."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`, for (N, C, H, W) and a weight of (C, out_channels / groups, *taps)."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`, for (N, C, D, H, W) and a weight of (C, out_channels / groups, *taps)."""
    return _transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
