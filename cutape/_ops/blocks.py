"""Helpers for the NumPy forms of elementwise ops that take many passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_BLOCK = 16384  # elements: a few such temporaries fit in a core's own cache


def in_blocks(function: Callable[..., Any], inputs: int = 1) -> Callable[..., Any]:
    """Run an elementwise function piece by piece, so that memory is crossed only once.

    The function gets vectors of one length, and then its parameters. It keeps the first's dtype.
    """

    def run(*args: Any) -> Any:
        flags: Any = ("external_loop", "buffered", "zerosize_ok")
        kinds = [*[None] * inputs, args[0].dtype]
        with np.nditer([*args[:inputs], None], flags, op_dtypes=kinds, buffersize=_BLOCK) as pieces:
            for *parts, out in pieces:
                out[...] = function(*parts, *args[inputs:])
            return pieces.operands[-1]

    return run


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule, highest power first, for a tensor or (with one temporary) an array."""
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total
