"""A recorded sequence of calls, with its memory numbered so that it can run on other tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autoflow.core import ir
from autoflow.core.op import Call
from autoflow.core.storage import Holder, Number

Place = tuple[ir.Buffer, int]
"""A buffer, and an offset into it in bytes."""


class Instruction(NamedTuple):
    call: Call
    uses: list[tuple[int, int]]
    """The cell and the byte offset of each operand, then of each result."""


class Program:
    """Instructions over numbered cells of memory.

    A cell is a port, which the caller supplies; a constant; or else a temporary that an instruction makes.
    """

    def __init__(self, calls: Sequence[Call], uses: Sequence[tuple[int, int]]) -> None:
        self.instructions: list[Instruction] = []
        self.makers: dict[int, tuple[int, int]] = {}
        """For each cell that an instruction makes: that instruction's position, and the cell's capacity."""
        self.written: set[int] = set()
        """The cells that are overwritten in place."""
        self.constants: Mapping[int, Holder] = {}
        self.ports: Sequence[int] = ()
        start = 0
        for position, call in enumerate(calls):
            middle = start + len(call.inputs)
            end = middle + len(call.outputs)
            self.instructions.append(Instruction(call, list(uses[start:end])))
            self.written.update(uses[start + i][0] for i in call.writes)
            for (cell, _), spec in zip(uses[middle:end], call.outputs, strict=True):
                self.makers[cell] = (position, spec.capacity)
            start = end

    def primitives(self, ports: Mapping[int, Place]) -> Iterator[tuple[int, Call, list[Place]]]:
        """Each primitive call with composites expanded, its places, and the instruction that it came from."""
        places = dict(ports)
        for cell, holder in self.constants.items():
            is_number = isinstance(holder, Number)
            places[cell] = (
                ir.literal(holder.address) if is_number else ir.Buffer(0, 0, holder.address, keep=holder),
                0,
            )
        for position, (call, uses) in enumerate(self.instructions):
            located = []
            for cell, offset in uses:
                if cell not in places:
                    places[cell] = (ir.Buffer(self.makers[cell][1]), 0)
                buffer, start = places[cell]
                located.append((buffer, start + offset))
            if call.program is None:
                yield position, call, located
            else:
                for _, inner, inner_places in call.program.primitives(
                    dict(zip(call.program.ports, located, strict=True))
                ):
                    yield position, inner, inner_places
