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
from cutape._ops.sampling import categorical, shuffle, stateless_categorical

__all__ = [
    "Generator",
    "categorical",
    "normal",
    "set_seed",
    "shuffle",
    "stateless_categorical",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
]
