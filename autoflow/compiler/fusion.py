"""Merge loops that can run as one, in time linear in their number."""

from __future__ import annotations

from collections.abc import Sequence

from autoflow.compiler.nests import Nest
from autoflow.core import ir


def fuse(nodes: Sequence[ir.Node]) -> list[Nest | ir.Launch]:
    """Sink each loop into the first work that waits for it, then hoist each nest onto what it reads.

    Work is named by a position in `nodes`, and runs in that order. Sinking and hoisting stop at the
    nearest dependence, so that order stays valid.
    """
    before = ir.prerequisites(nodes)
    work: dict[int, Nest | ir.Launch] = {}
    home = list(range(len(nodes)))
    first_waiting = [len(nodes)] * len(nodes)
    members: dict[int, list[int]] = {}

    def merge(earlier: Nest | ir.Launch | None, later: Nest | ir.Launch | None, position: int) -> bool:
        if isinstance(earlier, Nest) and isinstance(later, Nest) and (nest := earlier.followed_by(later)):
            work[position] = nest
            return True
        return False

    for index, node in reversed(list(enumerate(nodes))):
        piece = Nest.of(node) if isinstance(node, ir.Loop) else node
        if merge(piece, work.get(first_waiting[index]), first_waiting[index]):
            home[index] = first_waiting[index]
        else:
            work[index] = piece
        members.setdefault(home[index], []).append(index)
        for earlier in before[index]:
            first_waiting[earlier] = min(first_waiting[earlier], home[index])

    last_user: dict[tuple[object, int], int] = {}
    for position in sorted(work):
        piece = work[position]
        if not isinstance(piece, Nest):
            continue
        floor = max(
            {home[earlier] for index in members[position] for earlier in before[index]} - {position}, default=-1
        )
        streams = [
            (access, piece.total)
            for accesses in piece.accesses.values()
            for access in accesses
            if access.buffer.contents == ir.Contents.MEMORY and all(stride for _, stride in access.axes)
        ]
        candidates = {floor, *(last_user.get(stream, -1) for stream in streams)}
        for candidate in sorted((c for c in candidates if c >= floor), reverse=True):
            if merge(work.get(candidate), piece, candidate):
                del work[position]
                for index in members[position]:
                    home[index] = candidate
                break
        last_user.update(dict.fromkeys(streams, home[position]))
    return [work[position] for position in sorted(work)]
