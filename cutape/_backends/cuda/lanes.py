"""Shares a graph's launches among lanes, so that those with no data in common run side by side.

A small kernel leaves most of a GPU idle. Its step then takes as long as its longest chain of
dependent launches, and the gradients of the weights, for one, are on no such chain.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Span: TypeAlias = tuple[int, int]  # from one address up to another


class Touch(NamedTuple):
    """The memory that one launch uses."""

    reads: list[Span]
    writes: list[Span]


class Turn(NamedTuple):
    lane: int
    waits: list[int]  # for these launches, which are in other lanes


def dependencies(touches: Sequence[Touch]) -> Iterator[set[int]]:
    """For each launch, the earlier ones that must end first, or enough to imply the rest."""
    edges = {edge for touch in touches for span in touch.reads + touch.writes for edge in span}
    rank = {edge: i for i, edge in enumerate(sorted(edges))}
    writer: dict[int, int] = {}  # for each stretch between two edges
    readers: dict[int, list[int]] = {}  # since it was written

    def stretches(spans: list[Span]) -> set[int]:
        return {i for start, end in spans for i in range(rank[start], rank[end])}

    for launch, touch in enumerate(touches):
        read, written = stretches(touch.reads), stretches(touch.writes)
        before = {writer[i] for i in read | written if i in writer}
        for i in written:
            before.update(readers.pop(i, ()))
            writer[i] = launch
        for i in read - written:
            readers.setdefault(i, []).append(launch)
        yield before


def last_beside(needs: Iterable[set[int]], window: int) -> list[int]:
    """For each launch, the last of the next `window` that need not wait for it, or else itself."""
    last: list[int] = []
    follows: list[int] = []  # bit k: whether it comes after the launch k places before it
    for launch, before in enumerate(needs):
        bits = 1
        for other in before:
            bits |= follows[other] << min(launch - other, window + 1)
        follows.append(bits % (2 << window))
        last.append(launch)
        for k in range(min(window, launch) + 1):
            if not bits >> k & 1:
                last[launch - k] = launch
    return last


def assign(needs: Iterable[set[int]], lanes: int) -> list[Turn]:
    """Put each launch in the lane where it starts soonest, counting each launch as one step."""
    turns: list[Turn] = []
    ends: list[int] = []  # the step at which each launch ends
    passed: list[list[int]] = []  # when each launch ends: the last of each lane that has ended
    tails = [-1] * lanes
    for launch, before in enumerate(needs):
        known = [max((passed[i][lane] for i in before), default=-1) for lane in range(lanes)]
        ready = max((ends[i] for i in before), default=0)
        # Best is a lane whose last launch this one has to wait for anyway.
        free = [lane for lane in range(lanes) if tails[lane] == known[lane]]
        if free:
            lane = max(free, key=lambda lane: tails[lane])
        else:
            lane = min(range(lanes), key=lambda lane: ends[tails[lane]])
            ready = max(ready, ends[tails[lane]])
        seen = passed[tails[lane]] if tails[lane] >= 0 else [-1] * lanes
        waits = []
        for other in sorted(before, reverse=True):
            if other > seen[turns[other].lane]:
                waits.append(other)
                seen = list(map(max, seen, passed[other]))
        tails[lane] = launch
        turns.append(Turn(lane, waits))
        ends.append(ready + 1)
        passed.append([*seen[:lane], launch, *seen[lane + 1 :]])
    return turns
