"""The kinds of line that a random program is made of, and the families of programs."""

import math

from hypothesis import assume
from hypothesis import strategies as st

from tests.programs.writer import MOST_ELEMENTS, OTHERS, Writer, keeping_saved_values

EXACT_UNARY = ["-{}", "{} * 2", "{} + 1", "3 - {}", "{0} * {0}", "{}.clone()"]
SMOOTH_UNARY = ["{}.tanh()", "{}.sigmoid()", "{} / 3", "({}.square() + 1.0).rsqrt()", "{}.tanh().exp()"]
JUMPING_UNARY = ["{}.relu()", "{}.abs()", "{}.clamp(-1.5, 2.5)", "{} > 0", "{}.sign()", "{} % 3"]
BINARY = ["{} + {}", "{} * {}", "{} - {}"]
JUMPING_BINARY = ["T.maximum({}, {})", "{} == {}", "{} < {}"]


def unary(w):
    forms = w.pick([EXACT_UNARY, EXACT_UNARY, SMOOTH_UNARY, JUMPING_UNARY])
    w.define(w.pick(forms).format(w.operand()), smooth=forms is SMOOTH_UNARY, jumps=forms is JUMPING_UNARY)


def binary(w):
    x, jumps = w.operand(), w.sometimes(6)
    pair = (x, w.fitting(w.shape(x)))[:: w.pick([1, -1])]
    w.define(w.pick(JUMPING_BINARY if jumps else BINARY).format(*pair), jumps=jumps)


def choice(w):
    x = w.operand()
    w.define(f"T.where({w.fitting(w.shape(x), dtype='bool')}, {x}, {w.fitting(w.shape(x))})")


def conversion(w):
    w.define(f"{w.operand()}.clamp(0.5, 99.5).to(T.{w.pick(OTHERS)}, copy=True)", jumps=True)


def _axes(w, x):
    rank = len(w.shape(x))
    return w.order(rank)[: w.number(1, max(rank, 1))][::-1] if w.sometimes(2) else (-1,)


def total(w):
    x, name = w.operand(), w.pick(["sum", "sum", "sum", "mean", "amax", "amin"])
    w.define(f"{x}.{name}({_axes(w, x)}, {not w.sometimes(3)})", smooth=name == "mean", jumps=name[0] == "a")


def total_used_again(w):
    x, name = w.operand(), w.pick(["sum", "amax", "mean"])
    line = w.pick(BINARY).format(x, f"{x}.{name}({_axes(w, x)}, True){w.pick(['', '.neg()'])}")
    w.define(line, smooth=name == "mean", jumps=name == "amax")


def along_one_axis(w):
    x = w.operand()
    axis = _axes(w, x)[:1] or (0,)
    form = w.pick(["{}.softmax({})", "{}.log_softmax({})", "{}.logsumexp({})", "{}.max({})[0]", "{}.argmin({})"])
    if w.value(x).is_floating_point():
        w.define(form.format(x, *axis), smooth="log" in form or "soft" in form, jumps=True)


def view(w):
    x = w.recent()
    w.define(w.pick([f"{x}.detach()", f"{x}.expand(2, *{w.shape(x)})"]) if w.sometimes(4) else w.viewed(x))


def join(w):
    x = w.operand()
    if (shape := w.shape(x)) and math.prod(shape):
        pair = f"[{x}, {w.fitting(shape, broadcasts=False)}]"
        w.define(f"T.{w.pick(['cat', 'stack'])}({pair}, {w.number(0, len(shape) - 1)})")


def _subscript(w, shape):
    axis = w.number(0, len(shape) - 1)
    indices = w.new_input((w.pick([3, 1, 9]),), "int64", bounds=(-shape[axis], shape[axis]))
    w.names.remove(indices)  # so that nothing writes to them
    return f"[{':, ' * axis}{indices}]"


def gather(w):
    x = w.operand()
    if w.shape(x) and all(w.shape(x)):
        w.define(x + _subscript(w, w.shape(x)))


def write(w, name=None):
    name = target = name or w.recent()
    while w.sometimes(2):
        target = w.viewed(target)
    _overwrite(w, name, target, w.fitting(w.shape(target), dtype=w.dtype_of(target)))


def _overwrite(w, name, target, other):
    value = w.value(target)
    if any(size > 1 and not stride for size, stride in zip(value.shape, value.stride(), strict=True)):
        return
    forms = [".add_(source({}))", ".copy_(source({}))", ".mul_(source({}))", ".sub_(1)", ".mul_(2)", ".zero_()"]
    if value.ndim and value.numel() and w.sometimes(6):
        forms = [_subscript(w, value.shape) + " = 2"]
    line = target + w.pick(forms).format(other)
    try:
        exec(line, w.namespace)
    except RuntimeError:  # a leaf, or a view that PyTorch cannot track
        return
    w.lines.append(line)
    w.is_functional = False
    w.note(name, w.is_exact(other))


def repeat_across_a_write(w):
    """The compiler may share equal ops only while their operands and results stay unchanged."""
    expression = w.pick(["-{}", "{0} * {0}", "{}.sum(-1)", "{}.clone()"]).format(name := w.recent())
    w.define(expression)
    first = w.names[-1]
    write(w, w.pick([name, name, first]))
    w.define(expression)
    w.define(f"{w.names[-1]} * 2 + {first}")


def parts(w):
    """Equal slices of one tensor, which may or may not meet, are written and then combined."""
    shape = w.shape(name := w.recent())
    if not shape or not all(shape):
        return
    axis = w.number(0, len(shape) - 1)
    length = max(1, shape[axis] // w.pick([2, 2, 3]))
    slices = [f"{name}[{':, ' * axis}{w.cut(shape[axis], length)}]" for _ in range(3)]
    for _ in range(w.number(0, 2)):
        _overwrite(w, name, w.pick(slices), w.pick(slices))
    w.define(f"{w.pick(BINARY).format(*slices)} + {slices[2]}")


def read(w):
    w.lines.append(f"{w.recent()}.sum().item()")
    w.is_functional = False


def slope(w):
    if tracked := [name for name, described in w.inputs.items() if described.tracked]:
        w.define(f"gradients([{w.recent()}], [{w.pick(tracked)}], True)[0]", smooth=True)


def product(w):
    x = w.operand()
    shape, dtype = w.shape(x), w.dtype_of(x)
    if not shape:
        return
    room = min(MOST_ELEMENTS // max(1, shape[-1], math.prod(shape[:-1])), 20_000_000 // max(1, math.prod(shape)))
    (columns,) = w.sizes(1, room)

    def other(*sizes):
        return w.fitting(sizes, broadcasts=False, dtype=dtype)

    is_large = math.prod(filter(None, shape)) * columns > 2_000_000  # an empty x may have a huge partner
    batch = [1 if w.sometimes(3) or is_large else size for size in shape[:-2]]
    w.define(w.pick([
        lambda: f"{x} @ {other(shape[-1], columns)}",
        lambda: f"F.linear({x}, {other(columns, shape[-1])}, {other(columns)})",
        lambda: f"{x} @ {other(*batch, columns, shape[-1])}.mT",
        lambda: f"{other(*batch, columns, shape[-1])} @ {x}.mT",
        lambda: f"{x} @ {other(shape[-1])}",
        lambda: f"{x} @ {other(1, columns)}.expand({shape[-1]}, -1)",
    ])())  # fmt: skip


def convolution(w):
    x = w.recent()
    shape, dtype = w.shape(x), w.dtype_of(x)
    if not 3 <= len(shape) <= 5 or not all(shape) or dtype not in ("float32", "float64"):
        return
    groups = w.factors(shape[1])[0] if w.sometimes(3) else 1
    outputs = groups * w.pick([3, 1, 2, 8, 17, 33, 70] if groups < 4 else [1, 2, 5])
    dimensions = []
    for size in shape[2:]:
        padding, dilation = w.pick([0, 1, 2, 4]), w.pick([1, 1, 2, 3])
        taps = min(w.pick([3, 1, 2, 4, 5]), (size + 2 * padding - 1) // dilation + 1)
        dimensions.append((taps, w.pick([1, 1, 2, 3, 4]), padding, dilation))
    taps, *geometry = zip(*dimensions, strict=True)
    if math.prod(shape) * math.prod(taps) * outputs // groups < 30_000_000:
        weight = w.fitting((outputs, shape[1] // groups, *taps), broadcasts=False, dtype=dtype)
        bias = w.fitting((outputs,), broadcasts=False, dtype=dtype) if w.sometimes(2) else None
        w.define(f"F.conv{len(taps)}d({x}, {weight}, {bias}, *{geometry}, {groups})")


def three_by_three(w):
    """With enough channels and pixels, this takes Winograd's way."""
    x = w.recent()
    shape, dtype = w.shape(x), w.dtype_of(x)
    if len(shape) == 4 and dtype in ("float32", "float64"):
        outputs = w.pick([n for n in (16, 17, 24, 33, 70, 129, 360, 720) if n * math.prod(shape) < 8e6] or [16])
        weight = w.fitting((outputs, shape[1], 3, 3), broadcasts=False, dtype=dtype)
        bias = w.fitting((outputs,), broadcasts=False, dtype=dtype) if w.sometimes(2) else None
        w.define(f"F.conv2d({x}, {weight}, {bias}, 1, {w.pick([0, 1, 1, 2, 4]), w.pick([0, 1, 1, 3])})")


def pooling(w):
    window, stride, dilation = ((w.number(1, most), w.number(1, most)) for most in (4, 3, 2))
    padding = tuple(w.number(0, size // 2) for size in window)
    if w.value(x := w.recent()).is_floating_point():
        w.define(f"F.max_pool2d({x}, {window}, {stride}, {padding}, {dilation}, {w.sometimes(2)})", jumps=True)


def _any_shape(w):
    return w.sizes(w.pick([2, 3, 2, 1, 4, 0]))


def _matrices(w):
    return w.sizes(w.pick([2, 2, 3, 4, 1]))


def _images(w):
    rank = w.pick([2, 2, 1, 3])
    sizes = [w.pick([5, 1, 2, 3, 8, 13, 28, 300][: 10 - 2 * rank + (rank > 1)]) for _ in range(rank)]
    return (w.pick([2, 1, 3, 9]), w.pick([3, 1, 2, 4, 6, 16, 18, 48]), *sizes)


def _deep_images(w):
    height, width = w.number(1, 33), w.number(1, 33)
    return (-(-w.number(900, 1500) // (height * width)), w.pick([16, 17, 19, 32, 48, 65, 130, 260]), height, width)


_LOOPS = [unary, binary, binary, total, total_used_again, view]
_EVERYTHING = [*_LOOPS, choice, conversion, along_one_axis, join, gather, slope, product]
FAMILIES = {
    "loops": (_any_shape, _LOOPS, 7),
    "writes": (_any_shape, [*_LOOPS, *[write] * 5, repeat_across_a_write, parts, parts], 9),
    "functional": (_any_shape, _EVERYTHING, 7),
    "mixed": (_any_shape, [*_EVERYTHING, *[write] * 4, repeat_across_a_write, parts, read], 12),
    "products": (_matrices, [product] * 6 + [write, slope], 3),
    "convolutions": (_images, [convolution] * 5 + [pooling, pooling, write, slope], 3),
    "3x3": (_deep_images, [three_by_three] * 5 + [write, slope], 2),
}
"""The first input's shape, the kinds of line, and the most lines."""


@st.composite
def programs(draw, family):
    first_shape, kinds, most_lines = FAMILIES[family]
    writer = Writer(draw(st.randoms(use_true_random=True)))  # even draws reach far more shapes than shrinkable ones
    with keeping_saved_values():
        writer.new_input(first_shape(writer))
        for _ in range(writer.number(most_lines // 2, most_lines)):
            try:
                writer.pick(kinds)(writer)
            except RuntimeError as error:  # PyTorch loses track of a chunk once its base has been written
                assume("returns multiple views" not in str(error))
                raise
    return writer.program()
