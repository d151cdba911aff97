"""Ops that run Python each time a compiled step reaches them."""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cutape._compiler.trace import CannotTrace, Tracer
from cutape._core import nest
from cutape._core.dispatch import context, executor, using
from cutape._core.dtypes import DType, as_dtype
from cutape._core.errors import InvalidArgumentError
from cutape._core.executor import Array
from cutape._core.shapes import Shape
from cutape._core.tensor import Operand, Tensor, TensorLike
from cutape._ops.convert import as_tensor


class NeedsRehearsal(CannotTrace):
    """Only running the user's Python can tell the shapes that it returns.

    So the first call runs eagerly and notes them in `rehearsal.shapes`, and the second is traced.
    """


class _Rehearsal(threading.local):
    shapes: list[list[Shape]] | None = None


rehearsal = _Rehearsal()


def _call_python(
    op: str, run: Callable[..., Any], inputs: Sequence[TensorLike], declared: Any
) -> Any:
    """`run` takes tensors. `declared` is a dtype or a TensorSpec, or a list of them."""
    is_list = isinstance(declared, (list, tuple))
    specs = declared if is_list else [declared]
    types = [as_dtype(x.dtype if hasattr(x, "is_compatible_with") else x) for x in specs]
    tensors = [as_tensor(x) for x in inputs]

    def eagerly(*args: Tensor) -> list[Tensor]:
        log, rehearsal.shapes = rehearsal.shapes, None  # calls inside this one are not the step's
        try:
            return _checked(op, run(*args), types)
        finally:
            rehearsal.shapes = log

    current = executor()
    if not isinstance(current, Tracer):
        results = eagerly(*tensors)
        if rehearsal.shapes is not None:
            rehearsal.shapes.append([x._shape for x in results])
    elif not current.host_shapes:
        raise NeedsRehearsal(f"{op} returns shapes that only a run can tell")
    else:
        shapes, backend = current.host_shapes.pop(0), current.backend

        def on_arrays(*arrays: Array) -> list[Array]:
            with using(backend, ()):
                values = eagerly(*map(as_tensor, arrays))
            if (found := [x._shape for x in values]) != shapes:
                raise InvalidArgumentError(
                    f"{op}: a compiled step needs the same shapes from every call, but got "
                    f"{shapes} and then {found}. Pad the results, or call it outside the function."
                )
            return [x._host() for x in values]

        results = current.call_host(on_arrays, tensors, list(zip(shapes, types, strict=True)))
    return results if is_list else results[0]


def _checked(op: str, returned: Any, types: list[DType]) -> list[Tensor]:
    values = [returned]
    if returned is None or (isinstance(returned, (list, tuple)) and len(returned) == len(types)):
        values = list(returned or ())
    if len(values) != len(types):
        raise InvalidArgumentError(f"{op}: Tout lists {len(types)} results, but got {returned!r}.")
    tensors = [as_tensor(value, dtype) for value, dtype in zip(values, types, strict=True)]
    if (found := [x.dtype for x in tensors]) != types:
        raise InvalidArgumentError(f"{op}: Tout is {types}, but the results are {found}.")
    return tensors


def numpy_function(
    func: Callable[..., Any],
    inp: Sequence[TensorLike],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call `func` on NumPy arrays, also inside a `function`. No gradient passes through it.

    It is called every time, which `stateful=False` permits but does not require.
    """
    return _call_python("numpy_function", lambda *xs: func(*[x.numpy() for x in xs]), inp, Tout)


def py_function(
    func: Callable[..., Any], inp: Sequence[TensorLike], Tout: Any, name: str | None = None
) -> Any:
    """Call `func` on eager tensors, also inside a `function`. Gradients pass through it."""
    current = executor()
    if isinstance(current, Tracer):
        if context.recorders:
            raise CannotTrace("a tape is recording a py_function")
        current.has_custom_gradient = True
    return _call_python("py_function", func, inp, Tout)


def _format(value: Any, summarize: int, nested: bool = False) -> str:
    if isinstance(value, np.ndarray):
        limit = sys.maxsize if summarize < 0 else 2 * summarize
        number = "{:.9g}".format if value.dtype.kind in "fV" else str
        formatter: Any = {"all": lambda x: number(x.item())}
        return np.array2string(
            value.astype(np.float64) if value.dtype.kind == "V" else value,
            sys.maxsize,
            formatter=formatter,
            threshold=limit,
            edgeitems=max(summarize, 1),
        )
    if nest.is_nested(value):
        return repr(nest.map_structure(lambda x: _Verbatim(_format(x, summarize, True)), value))
    return repr(value) if nested else str(value)


class _Verbatim(str):
    __repr__ = str.__str__


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Print to standard error, on every call of a `function` and not only while it is traced.

    Long axes show `summarize` elements at each end, or with -1 all of them.
    """
    if output_stream is not None and not hasattr(output_stream, "write"):
        raise ValueError(f"print: output_stream must be a file object, not {output_stream!r}.")
    leaves = nest.flatten(inputs)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Operand)]
    tensors = [as_tensor(leaves[i]) for i in places]
    fixed = [None if isinstance(leaf, Operand) else leaf for leaf in leaves]
    template = nest.pack_sequence_as(inputs, fixed)

    def show(*arrays: Array) -> list[Array]:
        values = list(fixed)
        for place, array in zip(places, arrays, strict=True):
            values[place] = array
        texts = [_format(value, summarize) for value in nest.pack_sequence_as(template, values)]
        builtins.print(*texts, sep=sep, end=end, file=output_stream or sys.stderr, flush=True)
        return []

    executor().call_host(show, tensors, [])
