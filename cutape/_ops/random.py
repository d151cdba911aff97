"""Distributions, as arithmetic on random bits."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from cutape._core import dtypes
from cutape._core.dtypes import DType, DTypeLike, as_dtype
from cutape._core.errors import InvalidArgumentError
from cutape._core.shapes import Shape, as_shape
from cutape._core.tensor import Tensor, TensorLike
from cutape._ops.convert import as_tensor
from cutape._ops.elementwise import cast, cos, log1p, right_shift, sqrt
from cutape._ops.families import composite
from cutape._ops.joining import unstack
from cutape._ops.random_state import random_bits, stream
from cutape._ops.views import with_shape


def _float_dtype(op: str, dtype: DTypeLike) -> DType:
    kind = as_dtype(dtype)
    if not kind.is_floating:
        raise InvalidArgumentError(f"{op}: dtype must be a float, not {kind.name}.")
    return kind


def _fraction(bits: Tensor, digits: int) -> Tensor:
    return cast(right_shift(bits, 32 - digits), dtypes.float32) * 2.0**-digits


def _long_fraction(high: Tensor, low: Tensor) -> Tensor:
    rest = cast(right_shift(low, 11), dtypes.float64) * 2.0**-21
    return (cast(high, dtypes.float64) + rest) * 2.0**-32


def _box_muller(u: Tensor, v: Tensor) -> Tensor:
    return sqrt(-2 * log1p(-u)) * cos(2 * math.pi * v)


_fused_fraction = composite(_fraction, "bits", result=dtypes.float32, params="digits")
_fused_long_fraction = composite(_long_fraction, "high low", result=dtypes.float64)
_fused_box_muller = composite(_box_muller, "u v")


def unit_uniform(state: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Values in [0, 1), with only as many digits as the dtype holds, so that none rounds up to 1."""
    count = math.prod(shape)
    if dtype is dtypes.float64:
        return _fused_long_fraction(
            *unstack(with_shape(random_bits(state, 2 * count), (2, *shape)))
        )
    digits = ml_dtypes.finfo(dtype._numpy).nmant + 1
    return cast(_fused_fraction(with_shape(random_bits(state, count), shape), digits), dtype)


def unit_normal(state: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return cast(_fused_box_muller(*unstack(unit_uniform(state, (2, *shape), dtype._wide))), dtype)


def normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw from a normal distribution."""
    op = "random.normal"
    sizes, kind = as_shape(op, shape), _float_dtype(op, dtype)
    mean, stddev = as_tensor(mean, kind), as_tensor(stddev, kind)
    return unit_normal(stream(op, seed).draw(), sizes, kind) * stddev + mean


def uniform(
    shape: Any,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw uniformly from `minval` up to but not including `maxval`, which is 1 by default."""
    op = "random.uniform"
    sizes, kind = as_shape(op, shape), _float_dtype(op, dtype)
    low, high = as_tensor(minval, kind), as_tensor(1 if maxval is None else maxval, kind)
    return unit_uniform(stream(op, seed).draw(), sizes, kind) * (high - low) + low
