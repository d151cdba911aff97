"""Stages that call the user's function on each element."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cutape._compiler.signature import TensorSpec
from cutape._core import nest
from cutape._core.dispatch import executor, using
from cutape._core.tensor import Tensor
from cutape._data.stage import AUTOTUNE, Element, Run, Stage, as_element
from cutape._data.threads import ahead
from cutape._data.user_code import UserCode
from cutape._ops.convert import as_tensor

# AUTOTUNE starts threads once so many calls in a row took so long. For quicker calls, passing the
# interpreter's lock around costs more than threads gain.
_SLOW_CALLS, _SLOW_SECONDS, _MOST_THREADS = 3, 1e-3, 8


def _as_result(value: Any) -> Element:
    if value is None:
        raise TypeError("map: the function returned None. Return the new element.")
    return as_element(tuple(value) if isinstance(value, list) else value)


def merged_spec(first: TensorSpec, second: TensorSpec) -> TensorSpec:
    """The most exact spec that fits both."""
    if first.shape.rank is None or first.shape.rank != second.shape.rank:
        return TensorSpec(None, first.dtype)
    sizes = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
    return TensorSpec(sizes, first.dtype)


def _resized(spec: TensorSpec, x: Tensor) -> Tensor:
    """The tensor, doubled along each axis whose size the spec leaves open."""
    sizes = [None] * x.ndim if spec.shape.rank is None else spec.shape
    return as_tensor(np.tile(x._host(), [1 if n is not None else 2 for n in sizes]))


def _blank(spec: TensorSpec) -> Tensor:
    return as_tensor(np.zeros([1 if n is None else n for n in spec.shape], spec.dtype._numpy))


class Map(Stage):
    is_random = True

    def __init__(self, source: Stage, function: Callable[..., Any], threads: int) -> None:
        super().__init__(source)
        self.size, self._threads = source.size, threads
        self._code = UserCode(function, _as_result)

    def spec(self) -> Any:
        return self._spec

    @functools.cached_property
    def _spec(self) -> Any:
        """Shapes are known only by running: on the first element, and on a larger one."""
        given, backend = self.input.spec(), executor().backend
        run = Run(backend, backend)
        call = self._code.during(run, self)
        with using(backend, ()):
            sample = next(self.input.elements(run), None)
            sample = nest.map_structure(_blank, given) if sample is None else sample
            spec = nest.map_structure(TensorSpec.from_tensor, call(0, sample))
            if all(part.shape.is_fully_defined() for part in nest.flatten(given)):
                return spec
            try:
                other = call(0, nest.map_structure(_resized, given, sample))
            except Exception:  # the function takes only the size that it was given
                return spec
        return nest.map_structure(
            lambda part, x: merged_spec(part, TensorSpec.from_tensor(x)), spec, other
        )

    def stream_from(self, run: Run, skip: int) -> Iterator[Element]:
        call, threads = self._code.during(run, self), self._threads
        numbered = enumerate(self.input.elements(run, skip), skip)
        if threads == AUTOTUNE:
            threads, slow_calls = min(os.cpu_count() or 1, _MOST_THREADS), 0
            for pair in numbered:
                start = time.perf_counter()
                result = call(*pair)
                slow_calls = slow_calls + 1 if time.perf_counter() - start > _SLOW_SECONDS else 0
                yield result
                if slow_calls == _SLOW_CALLS:
                    break
        if threads == 1:
            yield from (call(*pair) for pair in numbered)
        else:
            jobs = (functools.partial(call, *pair) for pair in numbered)
            yield from ahead(run, jobs, threads, threads)


def _as_verdict(value: Any) -> bool:
    verdict = as_tensor(value)
    if verdict._shape or not verdict.dtype.is_bool:
        raise ValueError(
            f"filter: the predicate must return one bool, but it returned {verdict.dtype.name} "
            f"of shape {verdict._shape}."
        )
    return bool(verdict)


class Filter(Stage):
    is_random = True

    def __init__(self, source: Stage, predicate: Callable[..., Any]) -> None:
        super().__init__(source)
        self._code = UserCode(predicate, _as_verdict)

    def stream(self, run: Run) -> Iterator[Element]:
        keeps = self._code.during(run, self)
        return (x for position, x in enumerate(self.input.elements(run)) if keeps(position, x))
