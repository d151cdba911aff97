"""Elementwise ops, reductions, views, products and softmax."""

import operator

import numpy as np

import cutape as tf
from tests.op_table import NUMBERS, Op, booleans, integers, normal, positive


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def same(name, function, inputs, **options):
    """A row whose one expression means the same for tensors and for arrays."""
    return Op(name, function, function, inputs, **options)


PAIR = [normal(3, 1), normal(4)]
EXACT = {"dtypes": ("float32", "int32"), "differentiable": False}

OPS = [
    *[
        Op(name, getattr(tf.math, name), getattr(np, name), [normal(3, 4)])
        for name in ("exp", "expm1", "sin", "cos", "tanh", "floor", "ceil", "round")
    ],
    *[
        Op(name, getattr(tf.math, name), getattr(np, name), [positive(5)])
        for name in ("log", "log1p", "sqrt", "reciprocal")
    ],
    *[
        Op(name, getattr(tf, name), getattr(np, name), [normal(3, 4)], NUMBERS)
        for name in ("negative", "square", "abs", "sign")
    ],
    *[
        Op(name, getattr(tf, name), getattr(np, name), PAIR, NUMBERS)
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    ],
    *[
        Op(name, getattr(tf, name), getattr(np, name), PAIR, **EXACT)
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    ],
    *[
        Op(name, getattr(tf, name), getattr(np, name), [booleans(3, 1), booleans(4)], **EXACT)
        for name in ("logical_and", "logical_or")
    ],
    *[
        same(op.__name__, op, [integers(0, 99, 3, 1), integers(0, 99, 4)], **EXACT)
        for op in (operator.and_, operator.or_, operator.xor)
    ],
    same("invert", lambda x, flags: [~x, ~flags], [integers(-9, 9, 4), booleans(4)], **EXACT),
    Op("rsqrt", tf.math.rsqrt, lambda x: x**-0.5, [positive(5)]),
    Op("sigmoid", tf.sigmoid, lambda x: 1 / (1 + np.exp(-x)), [normal(5)]),
    Op("relu", tf.nn.relu, lambda x: np.maximum(x, 0), [normal(3, 4)], NUMBERS),
    Op("softplus", tf.nn.softplus, lambda x: np.logaddexp(x, 0), [normal(3, 4)]),
    same("divide", operator.truediv, [normal(3, 1), positive(4)], dtypes=NUMBERS),
    same("floordiv", operator.floordiv, [normal(3, 1), positive(4)], dtypes=("float32", "int32")),
    same(
        "floormod",
        operator.mod,
        [normal(3, 1), positive(4)],
        dtypes=("float32", "float64", "int32"),
    ),
    same("pow", operator.pow, [positive(3, 1), positive(4)], dtypes=NUMBERS),
    same("small powers", lambda x: [x**2, x**3], [normal(4)], dtypes=NUMBERS),
    same("scalar operands", lambda x: (2 - x) * 3 + 1, [normal(4)], dtypes=NUMBERS),
    Op("add_n", lambda *xs: tf.add_n(xs), lambda *xs: sum(xs), [normal(4)] * 3, NUMBERS),
    Op("where", tf.where, np.where, [booleans(3, 4), *PAIR], NUMBERS),
    Op("cast", lambda x: tf.cast(x, "float64"), lambda x: x, [normal(4)], NUMBERS),
    Op("fill", lambda x: tf.fill([2, 3], x), lambda x: np.full((2, 3), x), [normal()], NUMBERS),
    Op(
        "range",
        lambda x: x * tf.range(12, dtype=x.dtype),
        lambda x: x * np.arange(12),
        [normal(12)],
        NUMBERS,
    ),
    Op(
        "one_hot",
        lambda i: tf.one_hot(i, 4),
        lambda i: np.eye(4)[i],
        [integers(0, 4, 2, 3)],
        **EXACT,
    ),
    *[
        Op(
            f"reduce_{name} {axis}",
            lambda x, name=name, axis=axis: getattr(tf, f"reduce_{name}")(x, axis),
            lambda x, name=name, axis=axis: getattr(np, name)(x, axis),
            [normal(3, 4, 5)],
        )
        for name, axis in [("sum", None), ("sum", 1), ("mean", (0, 2)), ("max", -1), ("min", 0)]
    ],
    Op("reduce_any", lambda x: tf.reduce_any(x, 1), lambda x: x.any(1), [booleans(9, 2)], **EXACT),
    Op("reduce_all", lambda x: tf.reduce_all(x, 0), lambda x: x.all(0), [booleans(2, 9)], **EXACT),
    Op("argmax", lambda x: tf.argmax(x, 1), lambda x: x.argmax(1), [normal(3, 7)], **EXACT),
    Op("argmin", tf.argmin, lambda x: x.argmin(0), [normal(5, 3)], **EXACT),
    Op("identity", tf.identity, lambda x: x, [normal(3)]),
    Op("stop_gradient", tf.stop_gradient, lambda x: x, [normal(3)], differentiable=False),
    Op("reshape", lambda x: tf.reshape(x, [-1, 2]), lambda x: x.reshape(-1, 2), [normal(3, 4)]),
    Op("squeeze", tf.squeeze, np.squeeze, [normal(3, 1, 2)]),
    Op("expand_dims", lambda x: tf.expand_dims(x, -1), lambda x: x[..., None], [normal(3)]),
    Op(
        "transpose",
        lambda x: tf.transpose(x, [1, 2, 0]),
        lambda x: x.transpose(1, 2, 0),
        [normal(2, 3, 4)],
    ),
    Op(
        "broadcast_to",
        lambda x: tf.broadcast_to(x, [2, 3, 4]),
        lambda x: np.broadcast_to(x, (2, 3, 4)),
        [normal(3, 1)],
    ),
    same("slices", lambda x: [x[1, ::-2], x[..., None, 1:], x[5:]], [normal(3, 4)], dtypes=NUMBERS),
    Op(
        "concat",
        lambda *xs: tf.concat(xs, 1),
        lambda *xs: np.concatenate(xs, 1),
        [normal(2, 3), normal(2, 1)],
        NUMBERS,
    ),
    Op("stack", lambda *xs: tf.stack(xs, 1), lambda *xs: np.stack(xs, 1), [normal(2, 3)] * 3),
    Op(
        "split",
        lambda x: tf.split(x, [1, -1, 2], 1)[1:],
        lambda x: np.split(x, [1, 3], 1)[1:],
        [normal(2, 5)],
    ),
    Op("unstack", tf.unstack, list, [normal(2, 3)]),
    Op("matmul", tf.matmul, np.matmul, [normal(2, 3, 4), normal(4, 5)], NUMBERS),
    Op("matmul broadcast", tf.matmul, np.matmul, [normal(2, 1, 3, 4), normal(3, 4, 2)], NUMBERS),
    Op("matmul outer", tf.matmul, np.matmul, [normal(3, 1), normal(1, 4)]),
    *[
        Op(
            f"matmul {ta} {tb}",
            lambda a, b, ta=ta, tb=tb: tf.matmul(a, b, ta, tb),
            lambda a, b, ta=ta, tb=tb: (a.mT if ta else a) @ (b.mT if tb else b),
            [
                normal(2, 4, 3) if ta else normal(2, 3, 4),
                normal(2, 5, 4) if tb else normal(2, 4, 5),
            ],
            NUMBERS,
        )
        for ta, tb in [(True, False), (False, True), (True, True)]
    ],
    Op("softmax", tf.nn.softmax, softmax, [normal(3, 8)]),
    Op(
        "softmax first axis", lambda x: tf.nn.softmax(x, 0), lambda x: softmax(x, 0), [normal(3, 5)]
    ),
    Op("log_softmax", tf.nn.log_softmax, lambda x: np.log(softmax(x)), [normal(3, 8)]),
    Op(
        "softmax_cross_entropy",
        tf.nn.softmax_cross_entropy_with_logits,
        lambda y, z: -(y * np.log(softmax(z))).sum(-1),
        [positive(3, 8), normal(3, 8)],
    ),
    Op(
        "sparse_softmax_cross_entropy",
        tf.nn.sparse_softmax_cross_entropy_with_logits,
        lambda y, z: -(np.eye(8)[y] * np.log(softmax(z))).sum(-1),
        [integers(0, 8, 2, 3), normal(2, 3, 8)],
    ),
]
