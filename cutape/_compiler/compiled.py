"""One trace of a function, and the fastest way to run it that the circumstances allow."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cutape._compiler.cpu_step import CpuStep
from cutape._compiler.graph import Graph, Kind
from cutape._compiler.interpret import interpret
from cutape._compiler.signature import ARRAYS
from cutape._compiler.simplify import expand_composites, merge_duplicates, simplify
from cutape._compiler.trace import Tracer
from cutape._core import nest
from cutape._core.dispatch import context
from cutape._core.dtypes import as_dtype
from cutape._core.executor import Backend
from cutape._core.tensor import Operand, Tensor
from cutape._ops.convert import as_tensor, convert_to_tensor


class Step(Protocol):
    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]: ...
    def describe(self) -> list[str]: ...


def compile_graph(graph: Graph, backend: Backend) -> Step:
    graph = merge_duplicates(simplify(graph))
    graph = simplify(expand_composites(graph, backend))
    if backend.is_host:
        return CpuStep(merge_duplicates(graph), backend)
    # What two composites share is not merged: a GPU recomputes it sooner than it stores it.
    from cutape._compiler.lower import compile_for_cuda  # which imports CuPy

    return compile_for_cuda(graph, backend)  # type: ignore[arg-type]


def as_result(value: Any) -> Any:
    """As in TensorFlow, numbers, arrays and variables come back from a function as tensors."""
    if isinstance(value, (Operand, bool, int, float, *ARRAYS)) or hasattr(value, "__tf_tensor__"):
        return convert_to_tensor(value)
    if value is None or isinstance(value, str):
        return value
    raise TypeError(
        f"function: cannot return a {type(value).__name__}. Return tensors, numbers or None, "
        "alone or in lists, tuples and dicts."
    )


def _builder(structure: Any, choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A function that rebuilds `structure`, with each leaf from the function that `choose` gave."""
    if not nest.is_nested(structure):
        return choose(structure)
    parts = [_builder(child, choose) for child in nest.children(structure)]
    template = nest.rebuild(structure, [None] * len(parts))
    return lambda *args: nest.rebuild(template, [part(*args) for part in parts])


class Trace:
    def __init__(self, tracer: Tracer, returned: Any) -> None:
        self.backend = tracer.backend
        self.made_variables = tracer.made_variables
        self.has_custom_gradient = tracer.has_custom_gradient
        arguments = list(tracer.arguments)
        computed: list[Tensor] = []

        def choose(leaf: Any) -> Callable[[list[Any], list[Tensor]], Any]:
            if not isinstance(leaf, Tensor):
                return lambda given, results: leaf
            node = tracer.node_of(leaf)
            if node.kind is Kind.CONSTANT and node.what is leaf:
                return lambda given, results: leaf
            if node in arguments:
                index = arguments.index(node)
                return lambda given, results: as_tensor(given[index])
            computed.append(leaf)
            position = len(computed) - 1
            return lambda given, results: results[position]

        self._rebuild = _builder(returned, choose)
        self.graph = tracer.graph(computed)
        self._step: Step | None = None
        self._lock = threading.RLock()  # a step's memory serves one call at a time
        self._is_running = False
        variables = [variable for variable, _ in self.graph.reads + self.graph.writes]
        self.strays = [v.name for v in variables if v._value._owner is not self.backend]

    def step(self) -> Step:
        with self._lock:
            if self._step is None:
                self._step = compile_graph(self.graph, self.backend)
            return self._step

    def __call__(self, given: list[Any]) -> Any:
        """`given` holds the call's tensors and NumPy arrays."""
        with self._lock:
            if not (context.recorders or self.strays or self._is_running):
                step, self._is_running = self._step or self.step(), True
                try:
                    results = step([x if type(x) is Tensor else self._lend(x) for x in given])
                finally:
                    self._is_running = False
                return self._rebuild(given, results)
        given = [as_tensor(x) for x in given]
        return self._rebuild(given, interpret(self.graph, given))

    def _lend(self, array: Any) -> Tensor:
        """A GPU step uploads an array straight to where it is needed, and keeps nothing of it."""
        dtype = as_dtype(array.dtype)
        if self.backend.is_host or array.dtype != dtype._numpy:
            return as_tensor(array)
        return Tensor(array, array.shape, dtype, self.backend)
