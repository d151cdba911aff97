"""A compiled step on the CPU: one generated function of NumPy calls, with no dispatch between."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cutape._backends.cpu.backend import numpy_call
from cutape._compiler.graph import Graph, Kind, Node
from cutape._core.dispatch import context
from cutape._core.errors import ResourceExhaustedError, blame
from cutape._core.executor import Backend
from cutape._core.primitive import Family
from cutape._core.tensor import Tensor

_SMALLEST_REUSED = 8192  # bytes; NumPy gets smaller arrays from a quick cache of its own
_FILE = "<cutape step>"


def _takes_out(call: Callable[..., Any]) -> bool:
    if isinstance(call, np.ufunc):
        return True
    return inspect.isfunction(call) and "out" in inspect.signature(call).parameters


def _detached(result: Any, *buffers: Any) -> Any:
    """A NumPy call may return a view of its input, which must not outlive a reused buffer."""
    return result.copy() if any(np.may_share_memory(result, x) for x in buffers) else result


def _host_call(node: Node) -> Callable[..., list[Any]]:
    count, results = node.params

    def call(*arrays: Any) -> list[Any]:
        values = node.what(*[np.array(x) for x in arrays[:count]])
        return [np.array(x, dtype._numpy) for x, (_, dtype) in zip(values, results, strict=True)]

    return call


class _Writer:
    """Writes a line for each node, and lends large temporaries a buffer while they live."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes()
        self.scope: dict[str, Any] = {"detached": _detached}
        self.lines: list[tuple[str, Node | None]] = []
        self.buffer_bytes = 0
        self._free: dict[int, list[Any]] = {}  # by size
        self._lent: dict[Node, Any] = {}
        self._base: dict[Node, Node] = {}
        self._last_use: dict[Node, Node] = {}
        self._last_use_of_base: dict[Node, Node] = {}
        for node in self.nodes:
            self._base[node] = self._base[node.inputs[0]] if node.family is Family.VIEW else node
            for x in node.inputs:
                self._last_use[x] = self._last_use_of_base[self._base[x]] = node
        self._outputs = set(graph.outputs())
        self._escaping = {self._base[node] for node in self._outputs}

    def bind(self, value: Any) -> str:
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def write(self, node: Node) -> None:
        name, args = f"v{node.serial}", [f"v{x.serial}" for x in node.inputs]
        if node.kind is Kind.CONSTANT:
            self.scope[name] = node.what._host()
        elif node.kind is Kind.RESULT:
            self.lines.append((f"{name} = {args[0]}[{node.what}]", node))
        elif node.kind is Kind.HOST:
            self.lines.append((f"{name} = {self.bind(_host_call(node))}({', '.join(args)})", node))
        elif node.kind is Kind.OP:
            self.lines.append((f"{name} = {self._expression(node, args)}", node))
        for x in dict.fromkeys(node.inputs):
            base = self._base[x]
            if self._last_use_of_base[base] is node and base in self._lent:
                buffer = self._lent.pop(base)
                self._free.setdefault(buffer.nbytes, []).append(buffer)
            is_large = base.size * base.dtype.size >= _SMALLEST_REUSED and x.kind is Kind.OP
            if self._last_use[x] is node and is_large and x not in self._outputs:
                self.lines.append((f"del v{x.serial}", None))

    def _expression(self, node: Node, args: list[str]) -> str:
        call = numpy_call(node.what, node.inputs, node.dtype)
        everything = [*args, *map(self.bind, node.params)]
        if not _takes_out(call):
            expression = f"{self.bind(call)}({', '.join(everything)})"
            lent = [
                a for a, x in zip(args, node.inputs, strict=True) if self._base[x] in self._lent
            ]
            is_safe = node.family is Family.VIEW or not lent
            return expression if is_safe else f"detached({expression}, {', '.join(lent)})"
        if node not in self._escaping and node.size * node.dtype.size >= _SMALLEST_REUSED:
            buffer = self._lent[node] = self._borrow(node, call)
            everything.append(
                f"out={self.bind(buffer.view(node.dtype._numpy).reshape(node.shape))}"
            )
        return f"{self.bind(call)}({', '.join(everything)})"

    def _borrow(self, node: Node, call: Callable[..., Any]) -> Any:
        nbytes = node.size * node.dtype.size
        if isinstance(
            call, np.ufunc
        ):  # it can overwrite a dying input, which is still in the cache
            for x in node.inputs:
                dies = self._last_use_of_base[self._base[x]] is node
                if dies and x in self._lent and (x.shape, x.dtype) == (node.shape, node.dtype):
                    return self._lent.pop(x)
        if self._free.get(nbytes):
            return self._free[nbytes].pop()
        self.buffer_bytes += nbytes
        return np.empty(nbytes, np.uint8)


class CpuStep:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph, self._backend = graph, backend
        writer = _Writer(graph)
        for node in writer.nodes:
            writer.write(node)
        inputs = ", ".join(f"v{n.serial}" for n in graph.arguments + [n for _, n in graph.reads])
        outputs = ", ".join(f"v{node.serial}" for node in graph.outputs())
        body = [f"def step({inputs}):", *(text for text, _ in writer.lines), f"return [{outputs}]"]
        exec(compile("\n    ".join(body), _FILE, "exec"), writer.scope)
        self._step = writer.scope.pop("step")  # popped, or the function and its scope form a cycle
        self._node_on_line = [None, None, *(node for _, node in writer.lines)]
        self._buffer_bytes = writer.buffer_bytes

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        graph, backend = self._graph, self._backend
        tensors = [*arguments, *[variable._value for variable, _ in graph.reads]]
        arrays = [x._data if x._owner is backend else x._host() for x in tensors]
        try:
            # A host call may run ops, and the quiet context cannot be entered twice.
            if graph.last_host_call is None:
                values = context.quietly(self._step, *arrays)
            else:
                with np.errstate(all="ignore"):
                    values = self._step(*arrays)
        except Exception as error:
            raise self._explained(error) from error.__cause__
        outputs = [
            Tensor(value, node.shape, node.dtype, backend)
            for value, node in zip(values, graph.outputs(), strict=True)
        ]
        for (variable, _), value in zip(graph.writes, outputs[len(graph.results) :], strict=True):
            backend.write(variable, value)
        return outputs[: len(graph.results)]

    def _explained(self, error: Exception) -> Exception:
        trace, node = error.__traceback__, None
        while trace is not None and node is None:
            if trace.tb_frame.f_code.co_filename == _FILE:
                node = self._node_on_line[trace.tb_lineno]
            trace = trace.tb_next
        if isinstance(error, MemoryError):
            error = ResourceExhaustedError(f"function: the CPU is out of memory. {error}")
        return blame(error, node.line) if node else error

    def describe(self) -> list[str]:
        nodes = [node for node in self._node_on_line if node and node.family is not Family.VIEW]
        lines = [
            f"{len(nodes)} NumPy calls, with {self._buffer_bytes / 1e6:.3f} MB of reused buffers."
        ]
        for node in nodes:
            moved = sum(x.size * x.dtype.size for x in (node, *node.inputs))
            lines.append(f"  {node.name:<24}{moved / 1e6:>9.3f} MB  {node.line or ''}")
        return lines
