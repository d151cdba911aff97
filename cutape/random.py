"""Random numbers."""

from cutape._generator import Generator
from cutape._ops.random import (
    normal,
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
    truncated_normal,
    uniform,
)
from cutape._ops.random_state import set_seed

__all__ = [
    "Generator",
    "normal",
    "set_seed",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
]
