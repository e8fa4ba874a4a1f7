"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from autoflow.core import arrays
from autoflow.core.tensor import Tensor
from autoflow.ops.gathering import put
from autoflow.ops.joining import cat


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    """How many sequences reach each time."""
    sorted_indices: Tensor | None
    """The batch's positions from the longest sequence to the shortest, unless that was its order."""
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """The steps of some sequences in order of time, and within a time from the longest sequence to the shortest."""

    __slots__ = ()

    def __new__(
        cls, data: Tensor, batch_sizes: Tensor, sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:  # fmt: skip
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *targets: Any, **options: Any) -> PackedSequence:
        """The same sequences, with their data converted as `Tensor.to` would."""
        return self._replace(data=self.data.to(*targets, **options))


def presence(sequence: PackedSequence) -> np.ndarray:
    """For each time and each sequence, longest first, whether the sequence reaches that time."""
    counts = arrays.peek(sequence.batch_sizes)
    if counts.sum() != sequence.data.shape[0] or counts.min() < 1 or (np.diff(counts) > 0).any():
        raise ValueError(
            f"PackedSequence: batch sizes of {counts} do not describe {tuple(sequence.data.shape)}: "
            "they must never rise, and add up to its first size"
        )
    return np.arange(counts[0]) < counts[:, None]


def scattered(data: Tensor, present: np.ndarray, fill: float = 0.0) -> Tensor:
    """Packed rows as (T, N, ...), with `fill` where none is present."""
    blank = data.new_full((present.size, *data.shape[1:]), fill)
    return put(blank, arrays.copy_of(np.flatnonzero(present)), data, 0).unflatten(0, present.shape)


def gathered(padded: Tensor, present: np.ndarray) -> Tensor:
    """The inverse of `scattered`."""
    return padded.flatten(0, 1).index_select(0, arrays.copy_of(np.flatnonzero(present)))


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors of (length, ...) as (T, N, ...), or (N, T, ...), filling the shorter ones up."""
    listed = list(sequences)
    if not listed or padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: got {len(listed)} sequences and padding_side={padding_side!r}: "
            "give at least one, and 'left' or 'right'"
        )
    lengths = np.array([len(sequence) for sequence in listed])
    present = np.arange(lengths.max()) < lengths[:, None]
    data = cat(listed).to(listed[0].dtype)
    padded = scattered(data, present if padding_side == "right" else present[:, ::-1], padding_value)
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of (T, N, ...). With `enforce_sorted`, the lengths must come longest first."""
    op = "pack_padded_sequence"
    padded = input.transpose(0, 1) if batch_first else input
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else [int(n) for n in lengths], np.int64)
    if counts.shape != padded.shape[1:2] or not counts.size or not 0 < counts.min() <= counts.max() <= len(padded):
        raise RuntimeError(f"{op}: got lengths {counts} for {tuple(input.shape)}: give one each, 1 to {len(padded)}")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(f"{op}: the lengths {counts} are not sorted longest first: pass enforce_sorted=False")
    ranking = np.argsort(-counts, kind="stable")
    present = np.arange(counts.max())[:, None] < counts[ranking]
    padded = padded[: len(present)]
    order = inverse = None
    if not enforce_sorted:
        order, inverse = arrays.copy_of(ranking), arrays.copy_of(np.argsort(ranking))
        padded = padded.index_select(1, order)
    return PackedSequence(gathered(padded, present), arrays.copy_of(present.sum(1)), order, inverse)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch in its first order, and the lengths."""
    present = presence(sequence)
    if total_length is not None:
        if total_length < len(present):
            raise ValueError(f"pad_packed_sequence: total_length={total_length} is below the longest, {len(present)}")
        present = np.pad(present, ((0, total_length - len(present)), (0, 0)))
    padded, lengths = scattered(sequence.data, present, padding_value), arrays.copy_of(present.sum(0))
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths.index_select(0, order)
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of (length, ...)."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
