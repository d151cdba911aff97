"""Element types."""

from __future__ import annotations

import builtins
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DTypeLike: TypeAlias = Any


class DType:
    """The type of a tensor's elements. There is one instance of each."""

    __slots__ = ("_numpy", "_wide", "is_bool", "is_floating", "is_integer", "name", "size")

    def __init__(self, kind: Any) -> None:
        self._numpy: np.dtype[Any] = np.dtype(kind)
        self.name: str = self._numpy.name
        self.size: int = self._numpy.itemsize
        self.is_bool = self._numpy.kind == "b"
        self.is_integer = self._numpy.kind in "iu"
        self.is_floating = not (self.is_bool or self.is_integer)
        # Arithmetic on 16-bit floats is done in float32, and rounded once.
        self._wide: DType = float32 if self.is_floating and self.size == 2 else self

    @property
    def as_numpy_dtype(self) -> Any:
        return self._numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def is_unsigned(self) -> builtins.bool:
        return self._numpy.kind == "u"

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        if self.is_bool:
            raise TypeError("bool has no minimum or maximum.")
        limits: Any = np.iinfo if self.is_integer else ml_dtypes.finfo
        return limits(self._numpy)

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"


float32: DType = DType(np.float32)
float64 = DType(np.float64)
float16 = DType(np.float16)
bfloat16 = DType(ml_dtypes.bfloat16)
int8 = DType(np.int8)
int16 = DType(np.int16)
int32 = DType(np.int32)
int64 = DType(np.int64)
uint8 = DType(np.uint8)
uint16 = DType(np.uint16)
uint32 = DType(np.uint32)
uint64 = DType(np.uint64)
bool_ = DType(np.bool_)

FLOATS = frozenset({float16, bfloat16, float32, float64})
INTEGERS = frozenset({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
NUMBERS = FLOATS | INTEGERS
BOOLS = frozenset({bool_})
ALL = NUMBERS | BOOLS

_KNOWN: dict[Any, DType] = {float: float32, "float": float32, int: int64}
_KNOWN |= {key: dtype for dtype in ALL for key in (dtype.name, dtype._numpy)}


def as_dtype(type_value: DTypeLike) -> DType:
    """Return the dtype that a name, a NumPy type or a Python type stands for."""
    if type(type_value) is DType:
        return type_value
    try:
        if type_value is not None:  # NumPy reads None as float64
            return _KNOWN.get(type_value) or _KNOWN[np.dtype(type_value).newbyteorder("=")]
    except (KeyError, TypeError, ValueError):
        pass
    raise TypeError(f"{type_value!r} is not a dtype that cutape has. Use one of {names(ALL)}.")


def names(dtypes: frozenset[DType]) -> str:
    return ", ".join(sorted(dtype.name for dtype in dtypes))
