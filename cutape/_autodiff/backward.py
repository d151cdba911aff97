"""What a tape remembers, and the backward pass over it.

Each tracked tensor has a slot. A slot's entry lists its edges: for each tracked input, that input's
slot, the rule, what the rule needs, and the input's shape. Slots are in the order of execution, so
the backward pass is one loop from the end, with no recursion and no sorting.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from cutape._autodiff.edges import way_back
from cutape._core.executor import Backward
from cutape._core.tensor import Tensor
from cutape._ops.elementwise import add

Edge: TypeAlias = list[Any]  # a list, so that what the rule needs can be let go


class Joint(NamedTuple):
    """A step with several outputs and one rule. The outputs have the slots just after its own."""

    inputs: list[int | None]
    outputs: int
    backward: Backward


class Part(NamedTuple):
    """An output of the joint step in slot `joint`."""

    joint: int


Entry: TypeAlias = Sequence[Edge] | Joint | Part


def _reached_from(entries: Sequence[Entry], sources: set[int], end: int) -> bytearray:
    """Which slots depend on a source. No other slot's gradient is worth computing."""
    if entries.count(()) == [entries[slot] for slot in sources].count(()):
        return bytearray(b"\1") * end  # as usual, everything that was watched is a source
    reached = bytearray(end)
    for slot in range(min(sources), end):
        entry: Any = entries[slot]
        if slot in sources:
            reached[slot] = True
        elif type(entry) is list:
            for edge in entry:
                if reached[edge[0]]:
                    reached[slot] = True
        elif type(entry) is Joint:
            reached[slot] = any(parent is not None and reached[parent] for parent in entry.inputs)
        elif type(entry) is Part:
            reached[slot] = reached[entry.joint]
    return reached


def _spent(upstream: list[Tensor | None]) -> list[Tensor | None]:
    raise AssertionError("A step that has let go of its tensors is never run again.")


def let_go(entries: list[Entry], slot: int) -> None:
    """Drop the tensors that an entry keeps. Its place in the graph stays, for `explain`."""
    entry: Any = entries[slot]
    if type(entry) is list:
        for edge in entry:
            edge[2] = None
    elif type(entry) is Joint:
        entries[slot] = entry._replace(backward=_spent)


def propagate(
    entries: list[Entry], seeds: Sequence[tuple[int, Tensor]], sources: set[int], release: bool
) -> dict[int, Tensor]:
    """Return the gradient at each source slot that the seeded slots depend on.

    With `release`, each entry lets go of its tensors once it is passed.
    """
    if not seeds or not sources:
        return {}
    end = max(slot for slot, _ in seeds) + 1
    reached = _reached_from(entries, sources, end)
    pending: list[Any] = [None] * len(entries)
    found: dict[int, Any] = {}
    way = way_back()

    def accumulate(slot: int, gradient: Tensor) -> None:
        earlier = way.tensor(pending[slot])
        pending[slot] = gradient if earlier is None else add(earlier, gradient)

    for slot, seed in seeds:
        if reached[slot]:
            accumulate(slot, seed)
    for slot in range(end - 1, min(sources) - 1, -1):
        entry: Any = entries[slot]
        g = pending[slot]
        if g is None:
            if release:
                let_go(entries, slot)
            if type(entry) is Joint and reached[slot]:
                parts = slice(slot + 1, slot + 1 + entry.outputs)
                upstream = list(map(way.tensor, pending[parts]))
                pending[parts] = [None] * entry.outputs
                if any(part is not None for part in upstream):
                    for parent, gradient in zip(
                        entry.inputs, entry.backward(upstream), strict=True
                    ):
                        if parent is not None and gradient is not None and reached[parent]:
                            accumulate(parent, gradient)
            continue
        if slot in sources:
            found[slot] = way.tensor(g)
        if type(entry) is Part:  # its gradient waits for the joint step
            continue
        pending[slot] = None
        for edge in entry:
            parent, rule, needs, shape = edge
            if release:
                edge[2] = None
            if reached[parent]:
                pending[parent] = way.back(rule, g, needs, shape, pending[parent])
    return found
