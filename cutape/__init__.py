"""A GPU tensor autodiff engine with TensorFlow's interface: ``import cutape as tf``."""

import cutape._ops.operators as _operators
from cutape import config, errors, linalg, math, nest, nn, random
from cutape._autodiff.tape import GradientTape, UnconnectedGradients
from cutape._backends.placement import device
from cutape._core.dispatch import init_scope
from cutape._core.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from cutape._core.dtypes import bool_ as bool
from cutape._core.shapes import TensorShape
from cutape._core.tensor import Tensor
from cutape._module import Module
from cutape._ops.constructors import arange as range
from cutape._ops.constructors import fill, one_hot, ones, ones_like, zeros, zeros_like
from cutape._ops.convert import constant, convert_to_tensor, is_tensor
from cutape._ops.elementwise import (
    abs,
    add,
    add_n,
    cast,
    cos,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    round,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
)
from cutape._ops.elementwise import select as where
from cutape._ops.joining import concat, split, stack, unstack
from cutape._ops.products import matmul
from cutape._ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
)
from cutape._ops.variable import Variable, name_scope
from cutape._ops.views import (
    broadcast_to,
    expand_dims,
    identity,
    rank,
    reshape,
    shape,
    size,
    squeeze,
    stop_gradient,
    transpose,
)

__version__ = "0.1.0"
newaxis = None
