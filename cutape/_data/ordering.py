"""Stages that choose elements and put them in order, without looking inside them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from cutape._core import nest
from cutape._core.dispatch import init_scope
from cutape._core.executor import Array, Backend
from cutape._data.mapping import Map, merged_spec
from cutape._data.stage import (
    CHUNK,
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    Element,
    Run,
    Stage,
    key_from,
    regrouped,
    sliced,
)
from cutape._ops import random_state


class Window(Stage):
    """``elements[start:stop:step]``: take, skip and shard."""

    keeps_rows = True

    def __init__(self, source: Stage, start: int, stop: int | None, step: int = 1) -> None:
        super().__init__(source)
        self._start, self._stop, self._step = start, stop, step
        self.size = source.size
        if source.size >= 0:
            self.size = len(range(source.size)[start:stop:step])
        elif stop == 0 or (stop is not None and source.size == INFINITE_CARDINALITY):
            self.size = len(range(start, stop, step))

    def positions(self, run: Run) -> Iterator[Array]:
        return sliced(self.input.positions(run), self._start, self._stop, self._step)

    def stream_from(self, run: Run, skip: int) -> Iterator[Element]:
        start = self._start + skip * self._step
        count = None if self._stop is None else max(self._stop - start, 0)
        return itertools.islice(self.input.elements(run, start), 0, count, self._step)


class Repeat(Stage):
    keeps_rows = True

    def __init__(self, source: Stage, count: int | None) -> None:
        super().__init__(source)
        self._count = count
        if count == 0 or source.size == 0:
            self.size = 0
        elif count is None:
            self.size = INFINITE_CARDINALITY
        else:
            self.size = source.size * count if source.size > 0 else source.size

    def _rounds(self, first: int, one: Callable[[int], Iterator[Any]]) -> Iterator[Any]:
        for number in itertools.count(first) if self._count is None else range(first, self._count):
            is_empty = True
            for item in one(number):
                is_empty = False
                yield item
            if is_empty and self._count is None:
                return

    def positions(self, run: Run) -> Iterator[Array]:
        return self._rounds(0, lambda number: self.input.positions(run.repeating(number)))

    def stream_from(self, run: Run, skip: int) -> Iterator[Element]:
        source = self.input
        first, within = divmod(skip, source.size) if source.size > 0 else (0, 0)
        rounds = self._rounds(
            first, lambda number: source.elements(run.repeating(number), within * (number == first))
        )
        return rounds if source.size > 0 else itertools.islice(rounds, skip, None)


def draw_entropy() -> tuple[int, ...]:
    """One draw from the global stream, which `set_seed` restarts and checkpoints save."""
    with init_scope():
        return tuple(random_state.stream("Dataset").draw()._host().tolist())


class Shuffle(Stage):
    """Each arrival pushes a random element out of a buffer, which is shuffled at the end."""

    keeps_rows = True

    def __init__(self, source: Stage, capacity: int, seed: int | None, reshuffles: bool) -> None:
        super().__init__(source)
        self.size, self._capacity, self._reshuffles = source.size, capacity, reshuffles
        self.is_random = seed is None and reshuffles
        self.passes = 0  # counted only if it is among `seeded_shuffles`
        self.label = f"seed {seed}, buffer {capacity}, size {source.size}"
        self._seed: Any = random_state._global_seed, seed
        if seed is None and not reshuffles:
            self._seed = draw_entropy()
        elif seed is not None and reshuffles:
            seeded_shuffles.add(self)

    def _bits(self, run: Run) -> Callable[..., Any]:
        """Raw words, because NumPy keeps only those the same from release to release."""
        when = (run.passes.get(self, 0), run.repetition) if self._reshuffles else ()
        key = run.key(self) if self.is_random else key_from(self._seed, when)
        return np.random.Philox(key=np.array(key, np.uint64)).random_raw

    def stream(self, run: Run) -> Iterator[Element]:
        bits, arrivals = self._bits(run), self.input.elements(run)
        buffer = list(itertools.islice(arrivals, self._capacity))
        for arrival in arrivals:
            slot = bits() % self._capacity
            leaving, buffer[slot] = buffer[slot], arrival
            yield leaving
        for slot in np.argsort(bits(len(buffer)), kind="stable"):
            yield buffer[slot]

    def positions(self, run: Run) -> Iterator[Array]:
        bits, capacity = self._bits(run), self._capacity
        chunks = regrouped(self.input.positions(run), max(capacity, CHUNK))
        if (start := next(chunks, None)) is None:
            return
        buffer = start[:capacity].copy()
        for arrivals in filter(len, itertools.chain([start[capacity:]], chunks)):
            slots = bits(len(arrivals)) % np.uint64(capacity)
            # Sorted by slot, each arrival pushes out the one before it, or the first the buffer's.
            order = np.argsort(slots, kind="stable")
            slots, arrivals = slots[order], arrivals[order]
            is_first = np.append(True, slots[1:] != slots[:-1])
            leaving = np.empty_like(arrivals)
            leaving[order] = np.where(is_first[:, None], buffer[slots], np.roll(arrivals, 1, 0))
            is_last = np.roll(is_first, -1)
            buffer[slots[is_last]] = arrivals[is_last]
            yield leaving
        yield buffer[np.argsort(bits(len(buffer)), kind="stable")]


seeded_shuffles: weakref.WeakSet[Shuffle] = weakref.WeakSet()


def shuffle_passes() -> dict[str, int]:
    """How often each seeded shuffle was iterated, for a checkpoint."""
    return {x.label: x.passes for x in sorted(seeded_shuffles, key=lambda x: x.passes)}


def set_shuffle_passes(passes: Mapping[str, int]) -> None:
    for shuffle in seeded_shuffles:
        shuffle.passes = passes.get(shuffle.label, shuffle.passes)


class Zip(Stage):
    keeps_rows = True

    def __init__(self, stages: Any) -> None:
        super().__init__(*nest.flatten(stages))
        self._structure = stages
        sizes = [stage.size for stage in self.inputs]
        if UNKNOWN_CARDINALITY not in sizes:
            self.size = min((n for n in sizes if n >= 0), default=INFINITE_CARDINALITY)

    def _packed(self, parts: Any) -> Any:
        return nest.pack_sequence_as(self._structure, parts)

    def spec(self) -> Any:
        return self._packed([stage.spec() for stage in self.inputs])

    def positions(self, run: Run) -> Iterator[Array]:
        sides = [regrouped(x.positions(run.turning(i)), CHUNK) for i, x in enumerate(self.inputs)]
        for chunks in zip(*sides, strict=False):
            count = min(map(len, chunks))
            yield np.hstack([chunk[:count] for chunk in chunks])

    def take(self, positions: Array, backend: Backend) -> Element:
        starts = itertools.accumulate((stage.width for stage in self.inputs), initial=0)
        pairs = zip(self.inputs, starts, strict=False)
        return self._packed([x.take(positions[..., i : i + x.width], backend) for x, i in pairs])

    def stream_from(self, run: Run, skip: int) -> Iterator[Element]:
        sides = [x.elements(run.turning(i), skip) for i, x in enumerate(self.inputs)]
        return map(self._packed, zip(*sides, strict=False))


class Concatenate(Stage):
    def __init__(self, first: Stage, second: Stage) -> None:
        super().__init__(first, second)
        sizes = first.size, second.size
        if INFINITE_CARDINALITY in sizes:
            self.size = INFINITE_CARDINALITY
        elif UNKNOWN_CARDINALITY not in sizes:
            self.size = sum(sizes)
        # A map's spec costs a run of the user's code, so its elements are checked as they come.
        if not any(isinstance(stage, Map) for stage in self.walk()):
            _check_alike(first.spec(), second.spec())

    def spec(self) -> Any:
        return nest.map_structure(merged_spec, *(stage.spec() for stage in self.inputs))

    def stream(self, run: Run) -> Iterator[Element]:
        last = None
        for last in self.inputs[0].elements(run.turning(0)):
            yield last
        for position, element in enumerate(self.inputs[1].elements(run.turning(1))):
            if position == 0 and last is not None:
                _check_alike(last, element)
            yield element


def _check_alike(*elements_or_specs: Any) -> None:
    first, second = (nest.map_structure(lambda x: x.dtype, part) for part in elements_or_specs)
    if first != second:
        raise TypeError(
            "concatenate: the elements must agree in structure and dtype, but they are "
            f"{first} and {second}."
        )
