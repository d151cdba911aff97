"""Activation functions."""

from __future__ import annotations

import numpy as np

from cutape._core.dtypes import NUMBERS
from cutape._core.tensor import Tensor, TensorLike
from cutape._ops.elementwise import mask, sigmoid
from cutape._ops.families import composite, unary


def _relu_grad(g: Tensor, out: Tensor) -> Tensor:
    return mask(out > 0, g)


_fused_relu_grad = composite(_relu_grad, "g out")
_relu = unary(
    "relu",
    lambda x: np.maximum(x, 0),
    "maximum(x, T(0))",
    lambda g, out: _fused_relu_grad(g, out),
    NUMBERS,
)
_softplus = unary(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "maximum(x, T(0)) + log1p(exp(-fabs(x)))",
    lambda g, x: g * sigmoid(x),
)


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return ``max(features, 0)``."""
    return _relu(features)


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """Return ``log(1 + exp(features))`` without overflow."""
    return _softplus(features)
