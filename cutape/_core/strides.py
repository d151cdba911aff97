"""Arithmetic on strides, which count elements and may be zero or negative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from cutape._core.shapes import Shape

Strides: TypeAlias = tuple[int, ...]


def dense_strides(shape: Shape) -> Strides:
    """Row-major strides. An axis of size 1 has stride 0, so that equal layouts compare equal."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(0 if size == 1 else step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def broadcast_strides(shape: Shape, strides: Strides, target: Shape) -> Strides:
    own = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (len(target) - len(shape)) + tuple(own)


def collapse(shape: Shape, operands: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """Drop axes of size 1, and merge neighbours that every operand walks as one."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [strides[axis] for strides in operands]
        if sizes and size and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes), [tuple(column[i] for column in columns) for i in range(len(operands))]


def reshape_strides(shape: Shape, strides: Strides, target: Shape) -> Strides | None:
    """The strides that show the same elements in a new shape, or None if that needs a copy."""
    if 0 in shape:
        return dense_strides(target)
    sizes, (steps,) = collapse(shape, [strides])
    runs = list(zip(sizes, steps, strict=True))
    result, left, step = [], 1, 0
    for size in reversed(target):
        if size == 1:
            result.append(0)
            continue
        if left == 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))
