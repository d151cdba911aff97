"""Sums, means and extremes over any axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cutape._core import dtypes
from cutape._core.dispatch import apply
from cutape._core.dtypes import BOOLS, NUMBERS, DTypeLike, as_dtype
from cutape._core.errors import InvalidArgumentError
from cutape._core.primitive import Primitive
from cutape._core.shapes import Shape, as_axes, as_axis, reduced_shape
from cutape._core.tensor import Tensor, TensorLike
from cutape._ops.constructors import iota
from cutape._ops.convert import as_tensor
from cutape._ops.elementwise import cast, equal, is_nan, mask, select
from cutape._ops.families import composite, reduction
from cutape._ops.views import move_axis, spread, with_shape

Axes = tuple[int, ...]
_LONGEST_CHAIN = 256  # of additions into one running total


def _sum_along(x: Any, axis: int) -> Any:
    """NumPy adds pairwise only along the contiguous axis. Elsewhere, add in blocks of blocks."""
    while (length := x.shape[axis]) > _LONGEST_CHAIN and x.strides[axis] != x.itemsize:
        blocks, before = -(-length // _LONGEST_CHAIN), (slice(None),) * axis
        whole = length - length % blocks
        shape = (*x.shape[:axis], whole // blocks, blocks, *x.shape[axis + 1 :])
        totals = np.add.reduce(x[(*before, slice(whole))].reshape(shape), axis)
        totals[(*before, slice(length - whole))] += x[(*before, slice(whole, None))]
        x = totals
    return np.add.reduce(x, axis, keepdims=True)


def numpy_sum(x: Any, axes: Axes, keepdims: Any) -> Any:
    if x.size <= _LONGEST_CHAIN or x.dtype.kind != "f":
        return np.add.reduce(x, axis=axes, dtype=x.dtype, keepdims=keepdims)
    shape = reduced_shape(x.shape, axes, keepdims)
    if len(axes) > 1 and x.flags.c_contiguous and axes[-1] - axes[0] == len(axes) - 1:
        x, axes = x.reshape((*x.shape[: axes[0]], -1, *x.shape[axes[-1] + 1 :])), axes[:1]
    for axis in axes:
        x = _sum_along(x, axis)
    return x.reshape(shape)


def _count(shape: Shape, axes: Axes) -> int:
    return math.prod([shape[axis] for axis in axes])


def _numpy_mean(x: Any, axes: Axes, keepdims: Any) -> Any:
    count = _count(x.shape, axes)
    if x.dtype.kind == "f":
        return numpy_sum(x, axes, keepdims) / count
    total = np.add.reduce(x, axis=axes, dtype=np.int64, keepdims=keepdims)
    return (np.sign(total) * (np.abs(total) // max(count, 1))).astype(x.dtype)


def _numpy_extreme(ufunc: np.ufunc, lowest: bool) -> Callable[..., Any]:
    def reduce(x: Any, axes: Axes, keepdims: bool) -> Any:
        if x.size:
            return ufunc.reduce(x, axes, keepdims=keepdims)
        dtype = as_dtype(x.dtype)
        limits = (dtype.min, dtype.max) if dtype.is_integer else (-math.inf, math.inf)
        return ufunc.reduce(x, axes, keepdims=keepdims, initial=limits[not lowest])

    return reduce


def restore_axes(reduced: Tensor, shape: Shape, axes: Axes) -> Tensor:
    """Give a reduction's result the rank of its input, so that the two broadcast."""
    return with_shape(reduced, reduced_shape(shape, axes, True))


def _mean_vjp(g: Tensor, x_shape: Shape, axes: Axes) -> Tensor:
    share = cast(cast(g, g.dtype._wide) / _count(x_shape, axes), g.dtype)
    return spread(restore_axes(share, x_shape, axes), x_shape)


def _is_extreme(x: Tensor, extreme: Tensor) -> Tensor:
    return equal(x, extreme) | is_nan(x) if x.dtype.is_floating else equal(x, extreme)


def _extreme_vjp(g: Tensor, x: Tensor, out: Tensor, axes: Axes) -> Tensor:
    """Ties share the gradient equally."""
    hits = _is_extreme(x, restore_axes(out, x._shape, axes))
    ties = reduce_sum(cast(hits, g.dtype._wide), axes, keepdims=True)
    return mask(hits, cast(cast(restore_axes(g, x._shape, axes), ties.dtype) / ties, g.dtype))


_sum = reduction(
    "reduce_sum",
    numpy_sum,
    "Sum",
    lambda g, x_shape, axes: spread(restore_axes(g, x_shape, axes), x_shape),
    NUMBERS,
    linear=True,
)
_mean = reduction("reduce_mean", _numpy_mean, "Mean", _mean_vjp, NUMBERS, linear=True)
_max = reduction("reduce_max", _numpy_extreme(np.maximum, True), "Max", _extreme_vjp, NUMBERS)
_min = reduction("reduce_min", _numpy_extreme(np.minimum, False), "Min", _extreme_vjp, NUMBERS)
_any = reduction(
    "reduce_any", lambda x, axes, keep: np.any(x, axes, keepdims=keep), "Max", None, BOOLS
)
_all = reduction(
    "reduce_all", lambda x, axes, keep: np.all(x, axes, keepdims=keep), "Min", None, BOOLS
)


def reduction_op(primitive: Primitive, doc: str) -> Callable[..., Tensor]:
    def op(
        input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        x = as_tensor(input_tensor)
        return apply(
            primitive, (x,), (as_axes(primitive.name, axis, len(x._shape)), bool(keepdims))
        )

    op.__name__ = op.__qualname__ = primitive.name
    op.__doc__ = doc
    return op


reduce_sum = reduction_op(_sum, "Add over the given axes, or over all of them.")
reduce_mean = reduction_op(_mean, "Average over the given axes. Integers are cut toward zero.")
reduce_max = reduction_op(_max, "Return the maximum over the given axes. Ties share the gradient.")
reduce_min = reduction_op(_min, "Return the minimum over the given axes. Ties share the gradient.")
reduce_any = reduction_op(_any, "Return whether any element along the given axes is true.")
reduce_all = reduction_op(_all, "Return whether every element along the given axes is true.")


def sum_to_shape(g: Tensor, shape: Shape) -> Tensor:
    """Undo the broadcasting of `shape` to the shape of `g`."""
    extra = len(g._shape) - len(shape)
    stretched = [extra + i for i, size in enumerate(shape) if size != g._shape[extra + i]]
    axes = (*range(extra), *stretched)
    if 0 not in g._shape and _count(g._shape, axes) == 1:
        return with_shape(g, shape)
    return with_shape(apply(_sum, (g,), (axes, not extra)), shape)


def _first_position(x: Tensor, extreme: Tensor) -> Tensor:
    length = x._shape[-1]
    return reduce_min(select(_is_extreme(x, extreme), iota(length), length), -1, keepdims=True)


def _argmax(x: Tensor) -> Tensor:
    return _first_position(x, reduce_max(x, -1, keepdims=True))


def _argmin(x: Tensor) -> Tensor:
    return _first_position(x, reduce_min(x, -1, keepdims=True))


def _position_op(define: Callable[..., Tensor], numpy: Any, doc: str) -> Callable[..., Tensor]:
    along_rows = composite(
        define, "x", (), lambda x: numpy(x, -1, keepdims=True), per_row=True, result=dtypes.int64
    )
    label = define.__name__.strip("_")

    def op(
        input: TensorLike,
        axis: Any = None,
        output_type: DTypeLike = dtypes.int64,
        name: str | None = None,
    ) -> Tensor:
        x = as_tensor(input)
        axis = as_axis(label, 0 if axis is None else axis, x.ndim)
        if not x._shape[axis]:
            raise InvalidArgumentError(f"{label}: axis {axis} of shape {x._shape} is empty.")
        if not as_dtype(output_type).is_integer:
            raise InvalidArgumentError(
                f"{label}: output_type must be an integer, not {output_type}."
            )
        rows = move_axis(cast(x, dtypes.uint8) if x.dtype.is_bool else x, axis, -1)
        return cast(with_shape(along_rows(rows), rows._shape[:-1]), output_type)

    op.__name__ = op.__qualname__ = label
    op.__doc__ = doc
    return op


argmax = _position_op(_argmax, np.argmax, "Return the index of the first maximum, or first NaN.")
argmin = _position_op(_argmin, np.argmin, "Return the index of the first minimum, or first NaN.")
