"""Where elements come from: arrays, ranges and generators."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cutape._compiler.signature import TensorSpec
from cutape._compiler.trace import is_on_host
from cutape._core import nest
from cutape._core.dispatch import using
from cutape._core.dtypes import DType
from cutape._core.errors import InvalidArgumentError
from cutape._core.executor import Array, Backend
from cutape._core.tensor import Tensor
from cutape._data.stage import CHUNK, INFINITE_CARDINALITY, Element, Run, Stage
from cutape._data.user_code import UserCode
from cutape._ops.convert import convert_to_tensor
from cutape._ops.gathering import gather

_END = object()


class _Source(Stage):
    keeps_rows = True

    def positions(self, run: Run) -> Iterator[Array]:
        is_endless = self.size == INFINITE_CARDINALITY
        for start in itertools.count(0, CHUNK) if is_endless else range(0, self.size, CHUNK):
            stop = start + CHUNK if is_endless else min(start + CHUNK, self.size)
            yield np.arange(start, stop)[:, None]


class Slices(_Source):
    """The rows of tensors, gathered where they are: only a batch is ever uploaded."""

    def __init__(self, op: str, columns: Element, error: type[Exception] = ValueError) -> None:
        super().__init__()
        self._structure, self._columns = columns, nest.flatten(columns)
        shapes = [x._shape for x in self._columns]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise error(
                f"{op}: every component needs a first axis, of one length, but the shapes are "
                f"{shapes}."
            )
        self.size = shapes[0][0]
        self._on_host = functools.cache(lambda i, columns=self._columns: columns[i]._host())

    def spec(self) -> Any:
        return nest.map_structure(lambda x: TensorSpec(x._shape[1:], x.dtype), self._structure)

    def take(self, positions: Array, backend: Backend) -> Element:
        rows, picks, taken = positions[..., 0], None, []
        for i, x in enumerate(self._columns):
            if x._owner is backend and not is_on_host(x):
                with using(backend, ()):
                    picks = convert_to_tensor(rows) if picks is None else picks
                    taken.append(gather(x, picks))
            else:
                array = np.asarray(self._on_host(i).take(rows, 0))
                taken.append(backend.from_numpy(array, x.dtype, copy=False))
        return nest.pack_sequence_as(self._structure, taken)


class Range(_Source):
    def __init__(self, start: int, step: int, size: int, dtype: DType) -> None:
        super().__init__()
        self._start, self._step, self.size, self._dtype = start, step, size, dtype

    def spec(self) -> Any:
        return TensorSpec((), self._dtype)

    def take(self, positions: Array, backend: Backend) -> Element:
        values = np.asarray(self._start + self._step * positions[..., 0])
        return backend.from_numpy(values.astype(self._dtype._numpy), self._dtype, copy=False)


class Generated(Stage):
    is_random = True

    def __init__(self, generator: Callable[[], Iterable[Any]], signature: Any) -> None:
        super().__init__()
        self._generator, self._signature = generator, signature
        self._advance = UserCode(self._next)

    def spec(self) -> Any:
        return self._signature

    def stream(self, run: Run) -> Iterator[Element]:
        def values() -> Iterator[Any]:
            yield from self._generator()

        advance, source = self._advance.during(run, self), values()
        for position in itertools.count():
            if (element := advance(position, (source, position))) is _END:
                return
            yield element

    def _next(self, source: Iterator[Any], position: int) -> Any:
        value = next(source, _END)
        try:
            return value if value is _END else _conformed(self._signature, value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"from_generator: element {position} does not fit the signature. {error}"
            ) from None


def _conformed(spec: Any, value: Any) -> Element:
    if isinstance(spec, TensorSpec):
        tensor = convert_to_tensor(value, spec.dtype)
        if not spec.is_compatible_with(tensor):
            raise ValueError(f"Expected the shape {spec.shape}, but got {tensor._shape}.")
        return tensor
    if not nest.children_match(spec, value):
        raise ValueError(f"Expected the structure of {spec}, but got a {type(value).__name__}.")
    pairs = zip(nest.children(spec), nest.children(value), strict=True)
    return nest.rebuild(spec, [_conformed(*pair) for pair in pairs])


def moved(element: Element, backend: Backend) -> Element:
    def move(x: Tensor) -> Tensor:
        return x if x._owner is backend else backend.from_numpy(x._host(), x.dtype, copy=False)

    return nest.pack_sequence_as(element, [move(x) for x in nest.flatten(element)])
