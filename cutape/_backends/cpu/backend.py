"""Runs each op as its NumPy call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cutape._core.dispatch import context, using
from cutape._core.dtypes import DType
from cutape._core.errors import ResourceExhaustedError
from cutape._core.executor import Array, Backend, Params
from cutape._core.primitive import Primitive
from cutape._core.shapes import Shape
from cutape._core.tensor import Tensor

_MOST_PLANS = 4096


@functools.cache
def _in_float32(function: Callable[..., Any], result: DType) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        wide = [x.astype(np.float32) if _is_narrow_float(x) else x for x in args]
        return np.asarray(function(*wide)).astype(result._numpy, copy=False)

    return call


def _is_narrow_float(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) and x.itemsize == 2 and x.dtype.kind in "fV"


def numpy_call(primitive: Primitive, inputs: Sequence[Any], result: DType) -> Callable[..., Any]:
    """The function of arrays and parameters that computes `primitive` for such inputs."""
    assert primitive.numpy is not None
    if primitive.widen:
        for x in inputs:
            if x.dtype._wide is not x.dtype:
                return _in_float32(primitive.numpy, result)
    return primitive.numpy


class CpuBackend(Backend):
    """A tensor's data is a NumPy array, or at rank 0 perhaps a NumPy scalar."""

    is_host = True

    def __init__(self) -> None:
        super().__init__("CPU", 0)
        self._plans: dict[Any, tuple[Callable[..., Any], Shape, DType]] = {}

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: Params) -> Tensor:
        arrays = []
        parts: list[Any] = [primitive, params]
        for x in inputs:
            arrays.append(x._data if x._owner is self else x._host())
            parts += (x._shape, x.dtype)
        plan = self._plans.get(key := tuple(parts))
        if plan is None:
            shape, dtype = primitive.infer(*inputs, *params)
            if primitive.numpy is None:
                assert primitive.define is not None
                with using(self, ()):
                    return primitive.define(*inputs, *params)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = numpy_call(primitive, inputs, dtype), shape, dtype
        call, shape, dtype = plan
        try:
            data = context.quietly(call, *arrays, *params)
        except MemoryError:
            raise ResourceExhaustedError(
                f"{primitive.name}: the CPU is out of memory for a {dtype.name} result of shape "
                f"{shape}. Use a smaller batch, or let go of tensors that you no longer need."
            ) from None
        return Tensor(data, shape, dtype, self)

    def to_numpy(self, data: Any) -> Array:
        return np.asarray(data)

    def from_numpy(self, array: Array, dtype: DType, copy: bool = True) -> Tensor:
        return Tensor(array.copy() if copy else array, array.shape, dtype, self)

    def store(self, value: Tensor) -> Tensor:
        array = value._host()
        owned = array.flags.owndata and array.flags.c_contiguous
        return self.from_numpy(array, value.dtype, copy=not owned)


CPU = CpuBackend()
