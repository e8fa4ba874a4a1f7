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


class Cell(NamedTuple):
    gates: int
    step: Callable[[Tensor, Tensor, State], State]
    """(fed, recurrent, state) to the next state."""
    gradient: Callable[[State, Tensor, Tensor, State, State], tuple[Tensor, Tensor, Sequence[Tensor | None]]]
    """(the next state's gradient, fed, recurrent, state, next state) to the gradients of the step's arguments."""


def _tanh_gradient(g: State, fed: Tensor, recurrent: Tensor, state: State, new: State) -> Any:
    gate = g[0] * (1.0 - new[0].square())
    return gate, gate, [None]


def _relu_gradient(g: State, fed: Tensor, recurrent: Tensor, state: State, new: State) -> Any:
    gate = where(new[0] <= 0.0, 0.0, g[0])
    return gate, gate, [None]


def _lstm_gates(fed: Tensor, recurrent: Tensor) -> tuple[Tensor, ...]:
    # Added gate by gate, so that every loop of a step has one shape and they all fuse.
    admit, keep, candidate, emit = (a + b for a, b in zip(fed.chunk(4, -1), recurrent.chunk(4, -1), strict=True))
    return sigmoid(admit), sigmoid(keep), tanh(candidate), sigmoid(emit)


def _lstm_step(fed: Tensor, recurrent: Tensor, state: State) -> State:
    admit, keep, candidate, emit = _lstm_gates(fed, recurrent)
    memory = keep * state[1] + admit * candidate
    return emit * tanh(memory), memory


def _lstm_gradient(g: State, fed: Tensor, recurrent: Tensor, state: State, new: State) -> Any:
    admit, keep, candidate, emit = _lstm_gates(fed, recurrent)
    squashed = tanh(new[1])
    memory = g[1] + g[0] * emit * (1.0 - squashed.square())
    parts = [
        memory * candidate * admit * (1.0 - admit),
        memory * state[1] * keep * (1.0 - keep),
        memory * admit * (1.0 - candidate.square()),
        g[0] * squashed * emit * (1.0 - emit),
    ]
    gates = cat(parts, -1)
    return gates, gates, [None, memory * keep]


def _gru_gates(fed: Tensor, recurrent: Tensor) -> tuple[Tensor, ...]:
    inputs, hiddens = fed.chunk(3, -1), recurrent.chunk(3, -1)
    reset, keep = sigmoid(inputs[0] + hiddens[0]), sigmoid(inputs[1] + hiddens[1])
    return reset, keep, tanh(inputs[2] + reset * hiddens[2]), hiddens[2]


def _gru_step(fed: Tensor, recurrent: Tensor, state: State) -> State:
    _, keep, candidate, _ = _gru_gates(fed, recurrent)
    return [candidate + keep * (state[0] - candidate)]


def _gru_gradient(g: State, fed: Tensor, recurrent: Tensor, state: State, new: State) -> Any:
    reset, keep, candidate, recalled = _gru_gates(fed, recurrent)
    last = g[0] * (1.0 - keep) * (1.0 - candidate.square())
    shared = [last * recalled * reset * (1.0 - reset), g[0] * (state[0] - candidate) * keep * (1.0 - keep)]
    return cat([*shared, last], -1), cat([*shared, last * reset], -1), [g[0] * keep]


CELLS = {
    "RNN_TANH": Cell(1, lambda fed, recurrent, state: [tanh(fed + recurrent)], _tanh_gradient),
    "RNN_RELU": Cell(1, lambda fed, recurrent, state: [relu(fed + recurrent)], _relu_gradient),
    "LSTM": Cell(4, _lstm_step, _lstm_gradient),
    "GRU": Cell(3, _gru_step, _gru_gradient),
}


@composite()
def _cell(fed: Tensor, recurrent: Tensor, *state: Tensor, mode: str) -> State:
    return CELLS[mode].step(fed, recurrent, state)


def step(mode: str, fed: Tensor, recurrent: Tensor, state: State) -> State:
    """The state after one step."""
    return apply(_cell, (fed, recurrent, *state), (mode,))


def _order(steps: int, reverse: bool) -> range:
    return range(steps)[::-1] if reverse else range(steps)


def _over_time(values: dict[int, Tensor]) -> Tensor:
    return stack([values[time] for time in sorted(values)])


def _plus(first: Tensor, second: Tensor | None) -> Tensor:
    return first if second is None else first + second


def _scan(
    fed: Tensor, weight: Tensor, bias: Tensor | None, projection: Tensor | None, active: Tensor | None, *start: Tensor,
    mode: str, reverse: bool,
) -> list[Tensor]:  # fmt: skip
    """Every step's recurrent projection, which the gradient reads, and each part of every step's state."""
    weight = weight.mT.contiguous().mT  # as the products read it, once for all steps
    inputs = fed.unbind()
    state: State = start
    history: dict[int, Sequence[Tensor]] = {}
    for time in _order(len(inputs), reverse):
        recurrent = linear(state[0], weight, bias)
        new = CELLS[mode].step(inputs[time], recurrent, state)
        if projection is not None:
            new = [linear(new[0], projection), *new[1:]]
        state = new if active is None else [where(active[time], *pair) for pair in zip(new, state, strict=True)]
        history[time] = [recurrent, *state]
    return [_over_time({time: parts[i] for time, parts in history.items()}) for i in range(1 + len(start))]


@composite()
def _scan_gradient(
    fed: Tensor, weight: Tensor, active: Tensor | None, recurrent: Tensor, recurrent_seed: Tensor | None, *tensors: Any,
    mode: str, reverse: bool,
) -> list[Tensor]:  # fmt: skip
    """`tensors` holds, for each part of the state in turn: its start, its history, and that history's gradient."""
    start, histories, seeds = tensors[::3], tensors[1::3], tensors[2::3]
    order = _order(fed.shape[0], reverse)
    states = [start, *([history[time] for history in histories] for time in order)]
    carried = [part.new_zeros(part.shape) for part in start]
    fed_gradients, recurrent_gradients = {}, {}
    for count, time in reversed(list(enumerate(order))):
        total = [_plus(part, None if seed is None else seed[time]) for part, seed in zip(carried, seeds, strict=True)]
        g = total if active is None else [where(active[time], part, 0.0) for part in total]
        fed_gradients[time], gates, direct = CELLS[mode].gradient(
            g, fed[time], recurrent[time], states[count], states[count + 1]
        )
        recurrent_gradients[time] = gates = _plus(gates, None if recurrent_seed is None else recurrent_seed[time])
        carried = [_plus(gates @ weight, direct[0]), *direct[1:]]
        if active is not None:
            carried = [part + where(active[time], 0.0, held) for part, held in zip(carried, total, strict=True)]
    hiddens = [histories[0][1:], start[0][None]] if reverse else [start[0][None], histories[0][:-1]]
    rows = _over_time(recurrent_gradients).flatten(0, 1)
    return [_over_time(fed_gradients), rows.mT @ cat(hiddens).flatten(0, 1), rows.sum(0), *carried]


def _gradient(
    g: Sequence[Tensor | None], fed: Tensor, weight: Tensor, active: Tensor | None, start: State, out: Sequence[Tensor],
    mode: str, reverse: bool,
) -> list[Tensor | None]:  # fmt: skip
    tensors = [tensor for triple in zip(start, out[1:], g[1:], strict=True) for tensor in triple]
    gradients = apply(_scan_gradient, (fed, weight, active, out[0], g[0], *tensors), (mode, reverse))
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
        return apply(op, (fed, weight, bias, projection, active, *start), (mode, reverse))[1:]
    inputs, stretches = fed.split(_STRETCH), {}
    masks = [None] * len(inputs) if active is None else active.split(_STRETCH)
    for number in _order(len(inputs), reverse):
        states = stretches[number] = scan(mode, inputs[number], start, weight, bias, projection, masks[number], reverse)
        start = [part[0 if reverse else -1] for part in states]
    return [cat([stretches[number][i] for number in range(len(inputs))]) for i in range(len(start))]
