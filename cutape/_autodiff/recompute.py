"""`recompute_grad`: memory traded for a second forward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cutape._autodiff.recorders import unrecorded
from cutape._autodiff.tape import GradientTape
from cutape._core import nest
from cutape._core.dispatch import context, executor, record_joint, using
from cutape._core.dtypes import DType
from cutape._core.executor import Array, Executor, Params
from cutape._core.primitive import Primitive
from cutape._core.shapes import Shape
from cutape._core.tensor import Cell, Tensor, next_id
from cutape._ops.convert import as_tensor
from cutape._ops.elementwise import is_nan, select
from cutape._ops.random_state import RandomState
from cutape._ops.views import identity

Reads = dict[int, tuple[Cell, list[Tensor]]]  # by a variable's number


class _Journal(Executor):
    """Passes everything on, and notes what a block takes from outside: tensors and variables."""

    def __init__(self) -> None:
        self.outer = executor()
        self.backend = self.outer.backend
        self.reads: Reads = {}
        self.captured: dict[int, Tensor] = {}
        self.made_variables = False
        self._first_id = next_id()

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: Params) -> Tensor:
        for x in inputs:
            if x._id < self._first_id and x.dtype.is_floating:
                self.captured[x._id] = x
        with using(self.outer):
            return self.outer.run(primitive, inputs, params)

    def read(self, variable: Cell) -> Tensor:
        with using(self.outer):
            value = self.outer.read(variable)
        self.reads.setdefault(variable._id, (variable, []))[1].append(value)
        return value

    def write(self, variable: Cell, value: Tensor) -> None:
        with using(self.outer):
            self.outer.write(variable, value)

    def initial_value(self, value: Tensor) -> Tensor:
        self.made_variables = True
        with using(self.outer):
            return self.outer.initial_value(value)

    def call_host(
        self,
        callback: Callable[..., Sequence[Array]],
        inputs: Sequence[Tensor],
        results: Sequence[tuple[Shape, DType]],
    ) -> list[Tensor]:
        with using(self.outer):
            return self.outer.call_host(callback, inputs, results)

    def from_numpy(self, array: Array, dtype: DType, copy: bool = True) -> Tensor:
        return self.outer.from_numpy(array, dtype, copy)

    def to_numpy(self, data: Any) -> Array:
        return self.outer.to_numpy(data)


class _Replay(_Journal):
    """Reads give what they gave the first time, random states too, and nothing is written twice."""

    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self._earlier = {key: iter(values) for key, (_, values) in reads.items()}

    def read(self, variable: Cell) -> Tensor:
        value = next(self._earlier.get(variable._id, iter(())), None)
        if value is None:
            raise RuntimeError(
                f"recompute_grad: the second run read {variable.name} more often than the first. "
                "The function must do the same both times."
            )
        with using(self.outer, ()):
            return identity(value)

    def write(self, variable: Cell, value: Tensor) -> None:
        pass


def _after(g: Tensor, x: Tensor) -> Tensor:
    """A copy of `x` that seems to depend on `g`, or a compiled step would share the first run's ops."""
    if x._concrete() or g._owner is not x._owner or 0 in g._shape:
        return identity(x)
    return select(is_nan(g[(0,) * g.ndim]), x, x)


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_floating


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return `f` as a function whose intermediate values no tape keeps.

    The backward pass runs `f` again, with the variables' values and the random numbers of the first
    run. Assignments happen only in the first.
    """

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not context.recorders:
            return f(*args, **kwargs)
        structure = nest.map_structure(lambda x: x, (args, kwargs))  # the caller's lists may change
        arguments = list(filter(_is_float, nest.flatten(structure)))

        def call(runner: _Journal, tensors: Sequence[Tensor]) -> Any:
            fresh = iter(tensors)
            args, kwargs = nest.map_structure(
                lambda x: next(fresh) if _is_float(x) else x, structure
            )
            with using(runner):
                return nest.map_structure(
                    lambda y: y if y is None else identity(y), f(*args, **kwargs)
                )

        def first_run() -> tuple[_Journal, Any]:
            journal = _Journal()
            with unrecorded():
                return journal, call(journal, [x._alias() for x in arguments])

        journal, result = first_run()
        if journal.made_variables and any(
            isinstance(v, RandomState) for v, _ in journal.reads.values()
        ):
            journal, result = first_run()  # initializers took draws that no later run will
        reads, captured = journal.reads, list(journal.captured.values())
        used = [(v, values[0]) for v, values in reads.values() if v.dtype.is_floating]
        for variable, value in used:
            for recorder in context.recorders:
                recorder._record_read(variable, value)

        def backward(upstream: list[Tensor | None]) -> list[Tensor | None]:
            weights = [g for g in upstream if g is not None]
            copies = [_after(weights[0], x) for x in arguments]
            replay = _Replay(reads)
            sources = [*copies, *captured, *[variable for variable, _ in used]]
            with GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                again = _tensors_in(call(replay, copies))
            targets = [y for y, g in zip(again, upstream, strict=True) if g is not None]
            return tape.gradient(targets, sources, weights)

        inputs = [*arguments, *captured, *[value for _, value in used]]
        record_joint(inputs, _tensors_in(result), backward)
        return result

    return wrapper


def _tensors_in(result: Any) -> list[Tensor]:
    return [as_tensor(y) for y in nest.flatten(result) if y is not None]
