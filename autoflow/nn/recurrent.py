"""Recurrent layers, and their single steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autoflow.core import arrays
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, differ
from autoflow.core.tensor import Tensor
from autoflow.nn import init
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.nn.utils.rnn import PackedSequence, gathered, presence, scattered
from autoflow.ops import recurrent
from autoflow.ops.creation import empty
from autoflow.ops.dropout import dropout, require_probability
from autoflow.ops.joining import cat, stack
from autoflow.ops.products import linear
from autoflow.ops.recurrent import State

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _mode_for(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: unknown nonlinearity {nonlinearity!r}: use 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    """What layers and cells share. The state that users see is a tensor, or for an LSTM a pair."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        super().__init__()
        if not 0 <= proj_size < hidden_size or (proj_size and mode != "LSTM"):
            raise ValueError(
                f"{type(self).__name__}: got hidden_size={hidden_size} and proj_size={proj_size}: "
                "the first must be the larger, and only an LSTM has the second"
            )
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.bias, self.proj_size = bias, proj_size

    @property
    def _projected_size(self) -> int:
        return self.proj_size or self.hidden_size

    def _add_weights(self, suffix: str, inputs: int, device: Device | str | None, dtype: DType | None) -> None:
        gates = recurrent.CELLS[self.mode].gates * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (gates, inputs), "weight_hh": (gates, self._projected_size)}
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, Parameter(empty(shape, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        """Draw the starting values again."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _require_input(self, input: Tensor, rank: int) -> None:
        if input.ndim not in (rank - 1, rank) or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{type(self).__name__}: got {tuple(input.shape)}: expected {rank} dimensions, or {rank - 1} "
                f"without a batch, the last of size {self.input_size}"
            )

    def _start(self, hx: Any, leading: Shape, like: Tensor) -> State:
        """The parts of the state, each of (*leading, size): those given, or zeros."""
        shapes = [(*leading, self._projected_size)]
        if self.mode == "LSTM":
            shapes.append((*leading, self.hidden_size))
        if hx is None:
            return [like.new_zeros(shape) for shape in shapes]
        parts = list(hx) if isinstance(hx, Sequence) else [hx]
        given = [tuple(part.shape) for part in parts]
        if len(given) != len(shapes) or any(map(differ, given, shapes)):
            raise RuntimeError(f"{type(self).__name__}: got a hidden state of {given}: expected {shapes}")
        return parts


def _as_given(state: State) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


class RNNBase(_Recurrent):
    """Runs layers of cells over (T, N, input_size), or (N, T, input_size), or a `PackedSequence`.

    It returns the last layer's hidden states at every step, and the final state as (layers * directions, N, size).
    """

    _shown = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional")

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__(mode, input_size, hidden_size, bias, proj_size)
        require_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__}: got num_layers={num_layers}: give at least 1")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = float(dropout), bool(bidirectional)
        for layer in range(num_layers):
            inputs = self._projected_size * self._directions if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, device, dtype)
        self.reset_parameters()

    @property
    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self._directions]

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHTS]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each direction of each layer."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[weight for weight in self._weights(suffix) if weight is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """A hint for GPUs, with no effect here."""

    def _run(self, x: Tensor, start: State, active: Tensor | None = None) -> tuple[Tensor, State]:
        if x.shape[0] == 0:
            raise RuntimeError(f"{type(self).__name__}: the sequences are empty: give at least one step")
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                input_weight, weight, input_bias, bias, projection = self._weights(suffix)
                fed = linear(x, input_weight, input_bias)
                state = [part[layer * self._directions + reverse] for part in start]
                states = recurrent.scan(self.mode, fed, state, weight, bias, projection, active, bool(reverse))
                outputs.append(states[0])
                finals.append([part[0 if reverse else -1] for part in states])
            x = cat(outputs, 2) if self.bidirectional else outputs[0]
        return x, [stack(parts) for parts in zip(*finals, strict=True)]

    def _run_packed(self, input: PackedSequence, hx: Any, depth: int) -> tuple[PackedSequence, Any]:
        def ordered(state: State, order: Tensor | None) -> State:
            return state if order is None else [part.index_select(1, order) for part in state]

        present = presence(input)
        x = scattered(input.data, present)
        self._require_input(x, 3)
        start = ordered(self._start(hx, (depth, x.shape[1]), x), input.sorted_indices)
        output, final = self._run(x, start, arrays.copy_of(present[..., None]))
        return input._replace(data=gathered(output, present)), _as_given(ordered(final, input.unsorted_indices))

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        depth = self.num_layers * self._directions
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx, depth)
        self._require_input(input, 3)
        if input.ndim == 2:
            output, final = self._run(input[:, None], [part[:, None] for part in self._start(hx, (depth,), input)])
            return output[:, 0], _as_given([part[:, 0] for part in final])
        x = input.transpose(0, 1) if self.batch_first else input
        output, final = self._run(x, self._start(hx, (depth, x.shape[1]), x))
        return output.transpose(0, 1) if self.batch_first else output, _as_given(final)


class RNN(RNNBase):
    """Elman's network: h = nonlinearity(W x + U h + biases). The other arguments are `RNNBase`'s, from `bias` on."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        *settings: Any, **named: Any,
    ) -> None:  # fmt: skip
        super().__init__(_mode_for(nonlinearity), input_size, hidden_size, num_layers, *settings, **named)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, whose state is a pair (h, c). The other arguments are `RNNBase`'s."""

    def __init__(self, input_size: int, hidden_size: int, *settings: Any, **named: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *settings, **named)


class GRU(RNNBase):
    """Gated recurrent units. The other arguments are `RNNBase`'s."""

    def __init__(self, input_size: int, hidden_size: int, *settings: Any, **named: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *settings, **named)


class RNNCellBase(_Recurrent):
    """One step: from (N, input_size) and a state of (N, hidden_size), zeros by default, to the next state."""

    _shown = ("input_size", "hidden_size", "bias")
    mode: str

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True,
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        super().__init__(self.mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._require_input(input, 2)
        state = self._start(hx, input.shape[:-1], input)
        projections = linear(input, self.weight_ih, self.bias_ih), linear(state[0], self.weight_hh, self.bias_hh)
        return _as_given(recurrent.step(self.mode, *projections, state))


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Device | str | None = None, dtype: DType | None = None,
    ) -> None:  # fmt: skip
        self.mode, self.nonlinearity = _mode_for(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`, whose state is a pair (h, c)."""

    mode = "LSTM"


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    mode = "GRU"


__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]
