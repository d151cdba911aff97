"""One pass over a dataset, which a checkpoint can mark and return to."""

from __future__ import annotations

import collections.abc
from typing import Any

import numpy as np

from cutape._backends.cpu.backend import CPU
from cutape._core import nest
from cutape._core.dispatch import executor, using
from cutape._core.errors import OutOfRangeError
from cutape._core.executor import Backend
from cutape._core.tensor import TensorLike
from cutape._data.ordering import Shuffle, draw_entropy, seeded_shuffles
from cutape._data.stage import Element, Run, Stage
from cutape._ops.variable import Variable
from cutape._untraceable import refuse_to_trace


class Iterator:
    """What ``iter(dataset)`` returns. Put it in a `train.Checkpoint` to resume within an epoch."""

    def __init__(self, stage: Stage, device: Backend | None = None) -> None:
        refuse_to_trace("it reads from a dataset")
        self._stage, self._device = stage, device or executor().backend
        stages = list(dict.fromkeys(stage.walk()))
        self._shuffles = [x for x in stages if isinstance(x, Shuffle) and x in seeded_shuffles]
        entropy = draw_entropy() if any(x.is_random for x in stages) else (0, 0, 0)
        self._elements: collections.abc.Iterator[Element] | None = None
        self._aim([0, *entropy, *(x.passes for x in self._shuffles)])
        for shuffle in self._shuffles:
            shuffle.passes += 1

    def _aim(self, bookmark: list[int]) -> None:
        """A bookmark is the position, three words of entropy, and each seeded shuffle's pass."""
        self._position = bookmark[0]
        passes: dict[Stage, int] = dict(zip(self._shuffles, bookmark[4:], strict=True))
        self._run = Run(self._device, self._device, tuple(bookmark[1:4]), passes)

    def _stop(self) -> None:
        """End the threads. A later `next` starts again from the same position."""
        self._elements = None
        for stop in list(self._run.stops):
            stop()

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        refuse_to_trace("it reads from a dataset")
        if self._elements is None:
            self._elements = self._stage.elements(self._run, self._position)
        try:
            element = next(self._elements)
        except BaseException as error:
            self._stop()
            if isinstance(error, StopIteration):
                self._elements = iter(())
            raise
        self._position += 1
        return element

    def next(self) -> Any:
        """Return the next element, or raise StopIteration."""
        return next(self)

    def get_next(self) -> Any:
        """Return the next element, or raise `errors.OutOfRangeError`."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("get_next: the dataset has no more elements.") from None

    @property
    def element_spec(self) -> Any:
        """That of the dataset."""
        return self._stage.spec()

    def _checkpoint_children(self) -> dict[str, object]:
        return {"bookmark": _Bookmark(self)}


class NumpyIterator(Iterator):
    """Yields NumPy arrays. The pipeline runs on the CPU, since that is where they are wanted."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage, CPU)

    def __next__(self) -> Any:
        return nest.map_structure(lambda x: x.numpy(), super().__next__())


class _Bookmark(Variable):
    """An iterator's place, as a checkpoint sees it."""

    def __init__(self, iterator: Iterator) -> None:
        words = [iterator._position, *iterator._run.entropy, *iterator._run.passes.values()]
        with using(CPU, ()):
            super().__init__(np.array(words, np.int64), trainable=False, name="bookmark")
        self._iterator = iterator

    def assign(self, value: TensorLike, *args: Any, **kwargs: Any) -> Any:
        self._iterator._stop()
        self._iterator._aim(np.asarray(value).tolist())
        return super().assign(value, *args, **kwargs)
