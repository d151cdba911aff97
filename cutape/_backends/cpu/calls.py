"""Chooses the function of NumPy arrays that computes an op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cutape._backends.cpu.blocks import in_blocks, is_row_major, takes_out
from cutape._core import buffers
from cutape._core.dtypes import DType
from cutape._core.executor import Backend, Params
from cutape._core.primitive import Family, Primitive, Signature
from cutape._core.program import Position, Program, spell_out
from cutape._core.shapes import Shape, broadcast_shapes
from cutape._core.tensor import Tensor

Call: TypeAlias = Callable[..., Any]  # (*arrays, *params)


@functools.cache
def _in_float32(function: Call, result: DType) -> Call:
    def call(*args: Any) -> Any:
        wide = [x.astype(np.float32) if _is_narrow_float(x) else x for x in args]
        return np.asarray(function(*wide)).astype(result._numpy, copy=False)

    return call


def _is_narrow_float(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) and x.itemsize == 2 and x.dtype.kind in "fV"


def _declared(primitive: Primitive, inputs: Sequence[Any], result: DType) -> Call:
    assert primitive.numpy is not None
    if primitive.widen and any(x.dtype._wide is not x.dtype for x in inputs):
        return _in_float32(primitive.numpy, result)
    return primitive.numpy


def _spelled_out(program: Program, count: int, extra: list[Any], shape: Shape) -> Call:
    """A composite of `count` inputs, as one NumPy call after another."""
    steps, (result,) = program
    last_use = {arg: i for i, step in enumerate(steps) if step.primitive for arg in step.args}
    known: list[Any] = [None] * len(steps)
    calls = []
    for i, (primitive, args, dtype) in enumerate(steps[count:], count):
        if primitive is None:
            item = extra[args[0] - count]
            known[i] = np.arange(shape[-1], dtype=dtype._numpy) if type(item) is Position else item
            continue
        call = _declared(primitive, [steps[arg] for arg in args], dtype)
        if primitive.family is Family.REDUCTION:
            call = functools.partial(_along_rows, call)
        elif primitive.name == "cast":
            call = functools.partial(call, dtype=dtype)
        calls.append((i, call, args, [x for x in args if last_use[x] == i and x != result]))

    def run(*arrays: Any) -> Any:
        values = [*arrays[:count], *known[count:]]
        for i, call, args, dying in calls:
            values[i] = call(*[values[arg] for arg in args])
            for arg in dying:
                values[arg] = None
        return values[result]

    return run


def _along_rows(reduce: Call, x: Any) -> Any:
    return reduce(x, (x.ndim - 1,), True)


def _needs_whole_rows(program: Program, extra: list[Any]) -> bool:
    families = [step.primitive.family for step in program.steps if step.primitive]
    return Family.REDUCTION in families or Position in map(type, extra)


def numpy_call(
    backend: Backend, primitive: Primitive, inputs: Sequence[Tensor], params: Params, out: Signature
) -> Call:
    """The function for inputs of these shapes and dtypes, or for some of their rows."""
    if primitive.family not in (Family.ELEMENTWISE, Family.COMPOSITE):
        return _declared(primitive, inputs, out[1])
    shape = broadcast_shapes(primitive.name, *[x._shape for x in inputs])
    is_large, whole_rows = math.prod(shape) >= buffers.LARGE, False
    if primitive.family is Family.COMPOSITE and (is_large or primitive.numpy is None):
        program, extra = spell_out(primitive, inputs, params, backend)
        whole_rows = _needs_whole_rows(program, extra)
    if primitive.numpy is None:
        call = _spelled_out(program, len(inputs), extra, shape)
    else:
        call = _declared(primitive, inputs, out[1])
    # An elementwise function that takes `out` makes one pass, so blocks would not help it.
    if not is_large or (primitive.family is Family.ELEMENTWISE and takes_out(call)):
        return call
    return in_blocks(call, len(inputs), whole_rows, out)


def into_buffer(call: Call, out: Signature) -> Call:
    """`call`, with a large result put in memory from the pool, if it can be told where."""
    shape, dtype = out[0], out[1]._numpy
    if math.prod(shape) * dtype.itemsize < buffers.SMALLEST_KEPT or not takes_out(call):
        return call
    keeps_order = isinstance(call, np.ufunc)

    def run(*args: Any) -> Any:
        if keeps_order and not all(map(is_row_major, args)):
            return call(*args)
        return call(*args, out=buffers.empty(shape, dtype))

    return run
