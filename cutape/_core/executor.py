"""The two roles that `apply` serves: executors run ops, and recorders watch them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from cutape._core.dtypes import DType
from cutape._core.shapes import Shape
from cutape._core.tensor import Cell, Operand, Tensor

if TYPE_CHECKING:
    from cutape._core.primitive import Primitive

Array: TypeAlias = np.ndarray[Any, Any]
Params: TypeAlias = tuple[Any, ...]
Backward: TypeAlias = Callable[[list[Tensor | None]], Sequence[Tensor | None]]


class Executor(ABC):
    """Runs ops and keeps variables: a device, or a transform such as tracing in front of one."""

    backend: Backend
    is_host = False
    takes_shortcuts = False  # whether its ops end up, as they are, in NumPy

    @abstractmethod
    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: Params) -> Tensor: ...

    @abstractmethod
    def to_numpy(self, data: Any) -> Array:
        """The value behind one of this executor's tensors. The caller must not change it."""

    @abstractmethod
    def read(self, variable: Cell) -> Tensor:
        """A snapshot of the variable, under a new identity."""

    @abstractmethod
    def write(self, variable: Cell, value: Tensor) -> None: ...

    @abstractmethod
    def initial_value(self, value: Tensor) -> Tensor:
        """What a new variable starts with: a real value, even while tracing."""

    @abstractmethod
    def call_host(
        self,
        callback: Callable[..., Sequence[Array]],
        inputs: Sequence[Tensor],
        results: Sequence[tuple[Shape, DType]],
    ) -> list[Tensor]:
        """Run Python on the inputs' values each time the program gets here, and in order."""

    def from_numpy(self, array: Array, dtype: DType, copy: bool = True) -> Tensor:
        """A tensor with this value. Pass ``copy=False`` only if nobody else holds the array."""
        return self.backend.from_numpy(array, dtype, copy)


class Backend(Executor):
    """A device."""

    name: str

    def __init__(self, kind: str, index: int) -> None:
        self.backend = self
        self.name = f"/job:localhost/replica:0/task:0/device:{kind}:{index}"

    @abstractmethod
    def from_numpy(self, array: Array, dtype: DType, copy: bool = True) -> Tensor: ...

    @abstractmethod
    def store(self, value: Tensor) -> Tensor:
        """The value as a variable holds it: on this device, dense, and in no larger buffer."""

    def read(self, variable: Cell) -> Tensor:
        variable._exposed = True
        value = variable._value
        return Tensor(value._data, value._shape, value.dtype, value._owner)

    def write(self, variable: Cell, value: Tensor) -> None:
        variable._value = variable._value._owner.backend.store(value)
        variable._exposed = True

    def initial_value(self, value: Tensor) -> Tensor:
        return self.store(value)

    def call_host(
        self,
        callback: Callable[..., Sequence[Array]],
        inputs: Sequence[Tensor],
        results: Sequence[tuple[Shape, DType]],
    ) -> list[Tensor]:
        arrays = callback(*[np.array(x._host()) for x in inputs])
        return [
            self.from_numpy(np.asarray(array, dtype._numpy), dtype)
            for array, (_, dtype) in zip(arrays, results, strict=True)
        ]


class Recorder(Protocol):
    """Sees each op after it has run: a tape, a forward accumulator, a numerics check."""

    def _record(
        self, primitive: Primitive, inputs: Sequence[Tensor], params: Params, out: Tensor
    ) -> None: ...

    def _record_read(self, variable: Cell, value: Tensor) -> None: ...

    def _record_joint(
        self, inputs: Sequence[Operand], outputs: Sequence[Tensor], backward: Backward
    ) -> None:
        """Note a step with several outputs, whose one rule gives every input's gradient."""
