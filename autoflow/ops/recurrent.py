"""The arithmetic of recurrent layers: each kind of cell with its gradient, and one op that runs a cell over time.

A step's gates are made of two projections: `fed` from its input, and `recurrent` from the last hidden state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core.op import Op, composite
from autoflow.core.sizes import known
from autoflow.core.tensor import Tensor
from autoflow.ops.activations import relu
from autoflow.ops.arithmetic import where
from autoflow.ops.elementary import sigmoid, tanh
from autoflow.ops.joining import cat, stack
from autoflow.ops.products import linear

_STRETCH = 16
"""Steps are unrolled this many at a time, so that sequences of any length share a few plans."""

State = Sequence[Tensor]
"""The hidden state, and for an LSTM its memory."""


Seeds = Sequence[Tensor | None]


class Cell(NamedTuple):
    gates: int
    """How many times wider than the hidden state the projections are."""
    step: Callable[[Tensor, Tensor, State], tuple[State, Sequence[Tensor]]]
    """(fed, recurrent, state) to the next state, and the gates' values that the gradient reads."""
    gradient: Callable[[State, State, State, Sequence[Tensor], Seeds], tuple[Tensor, Tensor, Seeds]]
    """(the next state's gradient, state, next state, gates, seeds) to the gradients of the step's arguments.

    `seeds` are the gates' own gradients, which only a higher order has.
    """


def _plus(first: Tensor, second: Tensor | None) -> Tensor:
    return first if second is None else first + second


def _through_sigmoid(g: Tensor, out: Tensor) -> Tensor:
    return g * out * (1.0 - out)


def _through_tanh(g: Tensor, out: Tensor) -> Tensor:
    return g * (1.0 - out.square())


def _tanh_gradient(g: State, state: State, new: State, gates: Sequence[Tensor], seeds: Seeds) -> Any:
    gate = _through_tanh(g[0], new[0])
    return gate, gate, [None]


def _relu_gradient(g: State, state: State, new: State, gates: Sequence[Tensor], seeds: Seeds) -> Any:
    gate = where(new[0] <= 0.0, 0.0, g[0])
    return gate, gate, [None]


def _lstm_step(fed: Tensor, recurrent: Tensor, state: State) -> Any:
    # Added gate by gate, so that every loop of a step has one shape and they all fuse.
    sums = [a + b for a, b in zip(fed.chunk(4, -1), recurrent.chunk(4, -1), strict=True)]
    admit, keep, candidate, emit = gates = sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])
    memory = keep * state[1] + admit * candidate
    return [emit * tanh(memory), memory], gates


def _lstm_gradient(g: State, state: State, new: State, gates: Sequence[Tensor], seeds: Seeds) -> Any:
    admit, keep, candidate, emit = gates
    squashed = tanh(new[1])
    memory = g[1] + _through_tanh(g[0] * emit, squashed)
    parts = [
        _through_sigmoid(_plus(memory * candidate, seeds[0]), admit),
        _through_sigmoid(_plus(memory * state[1], seeds[1]), keep),
        _through_tanh(_plus(memory * admit, seeds[2]), candidate),
        _through_sigmoid(_plus(g[0] * squashed, seeds[3]), emit),
    ]
    sums = cat(parts, -1)
    return sums, sums, [None, memory * keep]


def _gru_step(fed: Tensor, recurrent: Tensor, state: State) -> Any:
    inputs, hiddens = fed.chunk(3, -1), recurrent.chunk(3, -1)
    reset, keep = sigmoid(inputs[0] + hiddens[0]), sigmoid(inputs[1] + hiddens[1])
    candidate = tanh(inputs[2] + reset * hiddens[2])
    return [candidate + keep * (state[0] - candidate)], [reset, keep, candidate, hiddens[2]]


def _gru_gradient(g: State, state: State, new: State, gates: Sequence[Tensor], seeds: Seeds) -> Any:
    reset, keep, candidate, recalled = gates
    last = _through_tanh(_plus(g[0] * (1.0 - keep), seeds[2]), candidate)
    shared = [
        _through_sigmoid(_plus(last * recalled, seeds[0]), reset),
        _through_sigmoid(_plus(g[0] * (state[0] - candidate), seeds[1]), keep),
    ]
    return cat([*shared, last], -1), cat([*shared, _plus(last * reset, seeds[3])], -1), [g[0] * keep]


CELLS = {
    "RNN_TANH": Cell(1, lambda fed, recurrent, state: ([tanh(fed + recurrent)], []), _tanh_gradient),
    "RNN_RELU": Cell(1, lambda fed, recurrent, state: ([relu(fed + recurrent)], []), _relu_gradient),
    "LSTM": Cell(4, _lstm_step, _lstm_gradient),
    "GRU": Cell(3, _gru_step, _gru_gradient),
}


@composite()
def _cell(fed: Tensor, recurrent: Tensor, *state: Tensor, mode: str) -> State:
    return CELLS[mode].step(fed, recurrent, state)[0]


def step(mode: str, fed: Tensor, recurrent: Tensor, state: State) -> State:
    """The state after one step."""
    return apply(_cell, (fed, recurrent, *state), (mode,))


def _order(steps: int, reverse: bool) -> range:
    return range(steps)[::-1] if reverse else range(steps)


def _over_time(values: dict[int, Tensor]) -> Tensor:
    return stack([values[time] for time in sorted(values)])


def _scan(
    fed: Tensor, weight: Tensor, bias: Tensor | None, projection: Tensor | None, active: Tensor | None, *start: Tensor,
    mode: str, reverse: bool,
) -> list[Tensor]:  # fmt: skip
    """The history of each part of the state, and then that of each gate."""
    inputs = fed.unbind()
    state: State = start
    history: dict[int, Sequence[Tensor]] = {}
    for time in _order(len(inputs), reverse):
        new, gates = CELLS[mode].step(inputs[time], linear(state[0], weight, bias), state)
        if projection is not None:
            new, gates = [linear(new[0], projection), *new[1:]], []
        state = new if active is None else [where(active[time], *pair) for pair in zip(new, state, strict=True)]
        history[time] = [*state, *gates]
    return [_over_time({time: parts[i] for time, parts in history.items()}) for i in range(len(history[0]))]


@composite()
def _scan_gradient(
    weight: Tensor, active: Tensor | None, *tensors: Any, mode: str, reverse: bool, parts: int
) -> list[Tensor]:
    """`tensors` holds the `parts` of the starting state, and then each result of the scan with its gradient."""
    start, histories, gradients = tensors[:parts], tensors[parts::2], tensors[parts + 1 :: 2]
    order = _order(histories[0].shape[0], reverse)
    states = [start, *([history[time] for history in histories[:parts]] for time in order)]
    carried = [part.new_zeros(part.shape) for part in start]
    fed_gradients, recurrent_gradients = {}, {}
    for count, time in reversed(list(enumerate(order))):
        seeds = [None if gradient is None else gradient[time] for gradient in gradients]
        total, gates = list(map(_plus, carried, seeds)), [history[time] for history in histories[parts:]]
        g = total if active is None else [where(active[time], part, 0.0) for part in total]
        fed_gradients[time], recurrent_gradients[time], direct = CELLS[mode].gradient(
            g, states[count], states[count + 1], gates, seeds[parts:]
        )
        carried = [_plus(recurrent_gradients[time] @ weight, direct[0]), *direct[1:]]
        if active is not None:
            carried = [part + where(active[time], 0.0, held) for part, held in zip(carried, total, strict=True)]
    hiddens = [histories[0][1:], start[0][None]] if reverse else [start[0][None], histories[0][:-1]]
    rows = _over_time(recurrent_gradients).flatten(0, 1)
    return [_over_time(fed_gradients), rows.mT @ cat(hiddens).flatten(0, 1), rows.sum(0), *carried]


def _gradient(
    g: Seeds, weight: Tensor, active: Tensor | None, start: State, out: Sequence[Tensor], mode: str, reverse: bool
) -> list[Tensor | None]:
    results = [tensor for pair in zip(out, g, strict=True) for tensor in pair]
    gradients = apply(_scan_gradient, (weight, active, *start, *results), (mode, reverse, len(start)))
    return [*gradients[:3], None, None, *gradients[3:]]


_recurrence = Op("recurrence", gradient=_gradient, definition=_scan)
_projected_recurrence = Op("projected_recurrence", definition=_scan)


def scan(
    mode: str, fed: Tensor, start: State, weight: Tensor, bias: Tensor | None,
    projection: Tensor | None = None, active: Tensor | None = None, reverse: bool = False,
) -> State:  # fmt: skip
    """Each part of the state after every step, as (T, N, size), given the inputs' projections of (T, N, gates * size).

    Where `active`, of (T, N, 1), is False, the state is held. `projection` multiplies each new hidden state.
    """
    op = _recurrence if projection is None else _projected_recurrence
    steps = fed.shape[0]
    if not known(steps) or steps <= _STRETCH:
        return apply(op, (fed, weight, bias, projection, active, *start), (mode, reverse))[: len(start)]
    inputs, stretches = fed.split(_STRETCH), {}
    masks = [None] * len(inputs) if active is None else active.split(_STRETCH)
    for number in _order(len(inputs), reverse):
        states = stretches[number] = scan(mode, inputs[number], start, weight, bias, projection, masks[number], reverse)
        start = [part[0 if reverse else -1] for part in states]
    return [cat([stretches[number][i] for number in range(len(inputs))]) for i in range(len(start))]
