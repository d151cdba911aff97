"""The op table. Each module in this package lists rows in `OPS`, and each row gets every check."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int32")


@dataclass
class Op:
    name: str
    function: Callable  # of tensors; may return a list
    reference: Callable  # of NumPy arrays, with floats as float64
    inputs: list  # each makes an array from a NumPy generator
    dtypes: tuple = FLOATS  # given in turn to the inputs that are drawn as floats
    differentiable: bool = True
    slack: float = 1.0  # on the tolerance for values

    def sample(self, dtype, seed=0):
        rng = np.random.default_rng(seed)
        arrays = [np.asarray(draw(rng)) for draw in self.inputs]
        if np.dtype(dtype).kind in "iu":  # spread the values, or most would be cut to zero
            return [(4 * a).astype(dtype) if a.dtype.kind == "f" else a for a in arrays]
        return [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]

    def __str__(self):
        return self.name


def normal(*shape):
    return lambda rng: rng.standard_normal(shape)


def uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return uniform(0.5, 2.5, *shape)


def integers(low, high, *shape):
    return lambda rng: rng.integers(low, high, shape, np.int32)


def booleans(*shape):
    return lambda rng: rng.random(shape) < 0.5


def all_rows():
    modules = [
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    ]
    return [row for module in modules for row in module.OPS]
