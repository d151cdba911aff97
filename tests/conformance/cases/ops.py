"""Operations: values, first and second derivatives, dtype rules, broadcasting and empty tensors."""

import numpy as np
import tensorflow as tf


def _normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def _uniform(seed, low, high, *shape):
    return np.random.default_rng(seed).uniform(low, high, size=shape).astype(np.float32)


def _spd(seed, *batch):
    """Well-conditioned symmetric positive definite 3 x 3 matrices."""
    a = _normal(seed, *batch, 3, 3)
    return 0.3 * a @ np.swapaxes(a, -1, -2) + np.eye(3, dtype=np.float32)


def _pattern(like, phase):
    """Fixed, unequal weights, so that a misplaced gradient entry shows."""
    shape = tuple(like.shape)
    values = 1.0 + 0.5 * np.cos(phase + np.arange(int(np.prod(shape))))
    return tf.constant(values.reshape(shape), dtype=like.dtype)


def _derive(f, *arrays, order=2):
    """The value of f, the gradient of a quadratic of it, and a Hessian-vector product of that."""
    xs = [tf.constant(a) for a in arrays]
    with tf.GradientTape() as outer:
        outer.watch(xs)
        with tf.GradientTape() as inner:
            inner.watch(xs)
            value = f(*xs)
            loss = sum(
                tf.reduce_sum(y * (_pattern(y, 0) + 0.125 * y)) for y in tf.nest.flatten(value)
            )
        first = [g if g is None else tf.convert_to_tensor(g) for g in inner.gradient(loss, xs)]
        if order == 1:
            return value, first
        along = sum(tf.reduce_sum(g * _pattern(g, 1)) for g in first if g is not None)
    return value, first, outer.gradient(along, xs, unconnected_gradients="zero")


def _table(functions, *arrays, order=2):
    return {name: _derive(f, *arrays, order=order) for name, f in functions.items()}


def _named(module, names, *arrays, order=2):
    return _table({name: getattr(module, name) for name in names.split()}, *arrays, order=order)


def _error(action):
    """The exception that the action raises."""
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


SIGNED = np.array([-1.7, -0.4, 0.3, 1.2, 2.1], np.float32)
POSITIVE = np.array([0.2, 0.9, 1.6, 3.5], np.float32)
MATRIX = _normal(0, 2, 3)
CUBE = _normal(1, 2, 3, 2)


# Elementwise


def case_arithmetic_operators():
    table = {
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "divide": lambda a, b: a / b,
        "negate": lambda a, b: -a * abs(b - 1.0),
        "reflected": lambda a, b: (2 - a) * (3 / b) + 2.0**a,
    }
    return _table(table, MATRIX, _uniform(2, 0.5, 2.0, 3))


def case_arithmetic_functions():
    a, b = MATRIX, _uniform(3, 0.5, 2.0, 2, 1)
    results = _named(tf, "add subtract multiply divide", a, b)
    results["squared_difference"] = _derive(tf.math.squared_difference, a, b)
    results["add_n"] = _derive(lambda x: tf.add_n([x, x * x, tf.negative(x), x]), a)
    return results


def case_powers():
    return (
        _derive(tf.pow, POSITIVE, np.array([2.0, -1.5, 0.5, 1.0], np.float32)),
        _table({str(n): lambda x, n=n: x**n for n in (1, 2, 3, -1)}, SIGNED),
        _derive(lambda x: x**2, np.array([0.0, -1.0], np.float32)),
    )


def case_roots_and_reciprocals():
    return _named(tf, "sqrt square", POSITIVE), _named(tf.math, "rsqrt reciprocal", POSITIVE)


def case_exponentials_and_logarithms():
    tiny = tf.constant([1e-10, -3e-9])
    return (
        _named(tf.math, "exp expm1", SIGNED),
        _named(tf.math, "log log1p", POSITIVE),
        tf.math.log1p(tiny) * 1e10,
        tf.math.expm1(tiny) * 1e10,
    )


def case_trigonometry():
    return (
        _named(tf, "sin cos atan", SIGNED),
        _named(tf, "tan asin acos", SIGNED / 3),
        _derive(tf.atan2, SIGNED, SIGNED[::-1].copy()),
    )


def case_hyperbolic_functions():
    return _named(tf, "tanh sinh cosh asinh", SIGNED), _derive(tf.atanh, SIGNED / 3)


def case_special_functions():
    return _derive(tf.math.erf, SIGNED), _derive(tf.math.lgamma, POSITIVE, order=1)


def case_abs_sign_and_rounding():
    x = np.array([-2.5, -0.7, 0.0, 0.5, 1.5], np.float32)
    return _named(tf, "abs sign floor round", x, order=1), _derive(tf.math.ceil, x, order=1)


def case_maximum_and_minimum_give_ties_to_the_first():
    a, b = np.array([1.0, 2.0, 3.0, 0.0], np.float32), np.array([2.0, 2.0, 1.0, 0.0], np.float32)
    return (
        _named(tf, "maximum minimum", a, b),
        _derive(lambda x: tf.maximum(x, 0.0), a - 1.0),
        _derive(lambda x: tf.maximum(0.0, x), a - 1.0),
    )


def case_division_and_logarithm_that_tolerate_zero():
    a, b = np.array([1.0, 0.0, 3.0], np.float32), np.array([2.0, 0.0, 0.0], np.float32)
    return (
        _derive(tf.math.divide_no_nan, a, b, order=1),
        tf.math.xlogy(b, a),
        tf.math.multiply_no_nan(tf.constant([2.0, np.inf, np.nan]), b),
    )


def case_floor_division_and_modulo():
    whole = tf.constant([7, -7, 6])
    return (
        whole // 2,
        whole % 3,
        whole % -3,
        tf.constant(SIGNED) // 0.5,
        _derive(lambda x: x % 0.5, SIGNED, order=1),
    )


def case_comparisons_and_logic():
    x, y = tf.constant([1.0, 2.0, 3.0]), tf.constant([[2.0], [3.0]])
    low, high = x < 3, x >= 2
    return (
        [
            x == y,
            x != y,
            x <= y,
            2 > x,
            tf.equal(x, 2),
            tf.not_equal(x, 2),
            tf.greater(x, y),
            tf.less(x, y),
        ],
        [
            low & high,
            low | high,
            ~low,
            tf.logical_and(low, high),
            tf.logical_or(low, False),
            tf.logical_not(low),
        ],
        [tf.reduce_all(low), tf.reduce_any(x == y, axis=1)],
    )


def case_non_finite_values():
    x = tf.constant([1.0, 0.0, -1.0]) / 0.0
    logs = tf.math.log(tf.constant([0.0, -1.0, 2.0]))
    return (
        x,
        logs,
        [test(logs) for test in (tf.math.is_nan, tf.math.is_inf, tf.math.is_finite)],
        tf.debugging.check_numerics(tf.ones(2), "fine"),
        _error(lambda: tf.debugging.check_numerics(logs, "loss")),
    )


# Reductions


def _over_axes(reduce, x):
    table = {
        "all": reduce,
        "last": lambda x: reduce(x, axis=-1),
        "kept": lambda x: reduce(x, 1, keepdims=True),
        "pair": lambda x: reduce(x, axis=[0, 2]),
    }
    return _table(table, x)


def case_reduce_sum():
    return (
        _over_axes(tf.reduce_sum, CUBE),
        tf.reduce_sum(CUBE, axis=[]),
        tf.reduce_sum(CUBE, axis=tf.range(1, 3)),
    )


def case_reduce_mean():
    return _over_axes(tf.reduce_mean, CUBE), tf.reduce_mean([tf.constant(1.0), tf.constant(2.0)])


def case_reduce_max_and_min():
    return _over_axes(tf.reduce_max, CUBE), _over_axes(tf.reduce_min, CUBE)


def case_reduce_prod():
    with_zeros = np.array([[2.0, 0.0, 3.0], [0.0, 0.0, 4.0]], np.float32)
    return (
        _over_axes(tf.reduce_prod, _uniform(4, 0.6, 1.4, 2, 3, 2)),
        _derive(lambda x: tf.reduce_prod(x, axis=1), with_zeros, order=1),
    )


def case_reduce_logsumexp():
    extreme = tf.constant([[1000.0, 1001.0], [-np.inf, 0.5], [-np.inf, -np.inf]])
    return _over_axes(tf.reduce_logsumexp, CUBE), tf.reduce_logsumexp(extreme, axis=1)


def case_variance_and_standard_deviation():
    return _over_axes(tf.math.reduce_variance, CUBE), _derive(
        lambda x: tf.math.reduce_std(x, axis=1), MATRIX
    )


def case_norms():
    table = {
        "whole": tf.norm,
        "rows": lambda x: tf.norm(x, axis=1, keepdims=True),
        "one": lambda x: tf.norm(x, ord=1, axis=0),
        "infinity": lambda x: tf.norm(x, ord=np.inf),
        "l2_loss": tf.nn.l2_loss,
        "global": lambda x: tf.linalg.global_norm([x, 2.0 * x[0]]),
    }
    return _table(table, MATRIX)


def case_integer_reductions_keep_their_dtype():
    x = tf.constant([[1, 2, 4], [-1, -2, -4]])
    return (
        [
            tf.reduce_sum(x, 1),
            tf.reduce_mean(x, 1),
            tf.reduce_prod(x, 1),
            tf.reduce_max(x),
            tf.cumsum(x, 1),
        ],
        tf.math.count_nonzero(x > 1),
        tf.reduce_prod(tf.shape(x)),
    )


def case_cumulative_sums_and_products():
    table = {
        "default": tf.cumsum,
        "reverse": lambda x: tf.cumsum(x, axis=1, reverse=True),
        "exclusive": lambda x: tf.cumsum(x, axis=-1, exclusive=True),
        "product": lambda x: tf.math.cumprod(x, axis=1),
        "exclusive product": lambda x: tf.math.cumprod(x, axis=1, exclusive=True),
    }
    return _table(table, _uniform(5, 0.5, 1.5, 2, 3))


# Products


def case_matmul_with_transposes():
    a, b = MATRIX, _normal(6, 3, 2)
    return (
        _derive(lambda a, b: a @ b, a, b),
        _derive(lambda a, b: tf.matmul(a, b, transpose_a=True), a, b.T),
        _derive(lambda a, b: tf.matmul(a, b, transpose_b=True), a, b.T),
        _derive(lambda a, b: tf.linalg.matmul(a, b, True, True), a, b),
    )


def case_batched_matmul_broadcasts():
    return (
        _derive(tf.matmul, CUBE, _normal(7, 2, 2)),
        _derive(tf.matmul, _normal(8, 2, 1, 2, 3), _normal(9, 2, 3, 1)),
        _derive(tf.linalg.matvec, CUBE, _normal(10, 2)),
    )


def case_einsum_with_two_operands():
    return {
        equation: _derive(
            lambda a, b: tf.einsum(equation, a, b), _normal(11, *left), _normal(12, *right)
        )
        for equation, left, right in [
            ("ij,jk", (2, 3), (3, 2)),
            ("bqd,bkd->bqk", (2, 2, 2), (2, 3, 2)),
            ("...i, ...i -> ...", (2, 3), (3,)),
            ("i,j->ji", (2,), (3,)),
            ("ij,k->i", (2, 3), (2,)),
        ]
    }


def case_einsum_with_one_or_three_operands():
    square = _normal(13, 3, 3)
    return (
        _table(
            {e: lambda x, e=e: tf.einsum(e, x) for e in ("ij->ji", "ii->i", "ii", "ij->j")}, square
        ),
        _derive(lambda x, m: tf.einsum("bi,ij,bj->b", x, m, x), MATRIX, square),
    )


def case_tensordot():
    return (
        _derive(lambda a, b: tf.tensordot(a, b, 1), SIGNED, SIGNED[::-1].copy()),
        _derive(lambda a, b: tf.tensordot(a, b, axes=0), SIGNED[:2], POSITIVE),
        _derive(lambda a, b: tf.tensordot(a, b, axes=1), CUBE, MATRIX),
        _derive(lambda a, b: tf.tensordot(a, b, axes=[[1, 2], [1, 0]]), CUBE, MATRIX),
    )


# Shapes


def case_reshape_squeeze_and_expand_dims():
    table = {
        "inferred": lambda x: tf.reshape(x, [-1, 2]),
        "mixed": lambda x: tf.reshape(x, (tf.shape(x)[1], 1, x.shape[0])),
        "expand": lambda x: tf.expand_dims(x, -1),
        "squeeze all": lambda x: tf.squeeze(x[None, :, None]),
        "squeeze one": lambda x: tf.squeeze(x[None, :, None], axis=2),
        "scalar": lambda x: tf.reshape(x[:1, :1], []),
    }
    return _table(table, MATRIX)


def case_transpose():
    table = {
        "default": tf.transpose,
        "perm": lambda x: tf.transpose(x, perm=[1, 2, 0]),
        "matrices": tf.linalg.matrix_transpose,
    }
    return _table(table, _normal(14, 2, 3, 4))


def case_concat_and_stack():
    table = {
        "rows": lambda a, b: tf.concat([a, b[:1], a], 0),
        "columns": lambda a, b: tf.concat((a, [[1.0], [2.0]], b), axis=-1),
        "stack": lambda a, b: tf.stack([a, b], axis=1),
        "stack scalars": lambda a, b: tf.stack([a[0, 0], 2.0, b[1, 1]]),
        "nested list": lambda a, b: tf.convert_to_tensor([[a[0, 0], 1.0], [0.0, b[0, 1]]]),
    }
    return _table(table, MATRIX, _normal(15, 2, 3))


def case_split_and_unstack():
    table = {
        "equal": lambda x: tf.split(x, 2, axis=1),
        "sizes": lambda x: tf.split(x, num_or_size_splits=[1, -1], axis=-1),
        "one part used": lambda x: tf.split(x, 4, 1)[2],
        "unstack": lambda x: tf.unstack(x, axis=1),
        "iterate": lambda x: [row * (i + 1) for i, row in enumerate(x)],
    }
    return _table(table, _normal(16, 2, 4))


def case_tile_repeat_and_broadcast_to():
    table = {
        "tile": lambda x: tf.tile(x, [2, 2]),
        "repeat": lambda x: tf.repeat(x, 2, axis=1),
        "repeat counts": lambda x: tf.repeat(x, [0, 3], axis=0),
        "repeat flat": lambda x: tf.repeat(x, 2),
        "broadcast_to": lambda x: tf.broadcast_to(x[:, None], [2, 2, 3]),
    }
    return _table(table, MATRIX)


def case_pad_reverse_and_roll():
    table = {
        "zeros": lambda x: tf.pad(x, [[1, 0], [0, 2]]),
        "value": lambda x: tf.pad(x, [[0, 0], [1, 1]], constant_values=-1.0),
        "reflect": lambda x: tf.pad(x, [[1, 0], [2, 1]], mode="REFLECT"),
        "symmetric": lambda x: tf.pad(x, [[0, 1], [1, 2]], "SYMMETRIC"),
        "reverse": lambda x: tf.reverse(x, axis=[1]),
        "roll": lambda x: tf.roll(x, shift=-1, axis=1),
    }
    return _table(table, MATRIX)


def case_shape_queries():
    x = tf.zeros((2, 3, 4))
    batch, *rest = x.shape
    return (
        [tf.shape(x), tf.shape(x)[-1], tf.size(x), tf.rank(x), tf.shape(x, out_type=tf.int64)],
        [batch, rest, len(x), x.ndim, x.shape.rank, x.shape[1:].as_list(), x.shape.num_elements()],
        [
            x.shape == (2, 3, 4),
            x.shape == [2, 3, 4],
            x.get_shape().as_list(),
            list(x.shape[:-1] + (5,)),
        ],
        list(tf.ones(x.shape[:2]).shape),
        list(tf.zeros(tf.concat([tf.shape(x)[:1], [7]], 0)).shape),
    )


def case_constructors():
    return {
        "filled": [
            tf.zeros(2),
            tf.ones([1, 2], tf.int32),
            tf.zeros([]),
            tf.fill([2], 7),
            tf.fill((1, 2), 0.5),
        ],
        "like": [
            tf.zeros_like([1, 2]),
            tf.ones_like(np.zeros(2)),
            tf.ones_like([1, 2], dtype=tf.float32),
        ],
        "constant": [
            tf.constant(2.0, shape=(2, 2)),
            tf.constant([1, 2, 3, 4], tf.float32, shape=[2, 2]),
        ],
        "range": [
            tf.range(3),
            tf.range(5, 0, -2),
            tf.range(0, 1, 0.25),
            tf.range(3, dtype=tf.float32),
        ],
        "linspace": [tf.linspace(0.0, 1.0, 5), tf.linspace(2.0, -1.0, 3)],
        "eye": [tf.eye(2), tf.eye(2, 3, dtype=tf.float64), tf.eye(2, batch_shape=[2])],
        "meshgrid": [tf.meshgrid([1, 2, 3], [4, 5]), tf.meshgrid([1.0, 2.0], [3.0], indexing="ij")],
    }


def case_one_hot_and_sequence_mask():
    return (
        tf.one_hot([0, 2, -1, 3], 3),
        tf.one_hot(np.array([[1], [0]]), depth=2, dtype=tf.int32),
        tf.one_hot([1, 0], 3, on_value=0.9, off_value=0.05, axis=0),
        tf.sequence_mask([1, 3, 0]),
        tf.sequence_mask([2, 1], maxlen=3, dtype=tf.float32),
    )


# Indexing


def case_basic_indexing():
    table = {
        "integers": lambda x: x[1, -1],
        "ranges": lambda x: x[:, 1:, :1],
        "steps": lambda x: x[::-1, ::2],
        "ellipsis": lambda x: x[..., tf.newaxis, 0],
        "past the end": lambda x: x[1:10],
        "tensor bounds": lambda x: x[tf.argmax([0.0, 1.0]), : tf.constant(2, tf.int64)],
        "slice": lambda x: tf.slice(x, [0, 1, 0], [-1, 2, 1]),
    }
    return _table(table, CUBE)


def case_boolean_masks():
    table = {
        "elements": lambda x: x[x > 0],
        "rows": lambda x: tf.boolean_mask(x, [False, True]),
        "axis": lambda x: tf.boolean_mask(x, np.array([True, False, True]), axis=1),
    }
    return _table(table, CUBE)


def case_gather():
    table = {
        "repeated rows": lambda x: tf.gather(x, [2, 0, 2]),
        "scalar": lambda x: tf.gather(x, 1),
        "matrix of indices": lambda x: tf.gather(x, np.array([[0, 1], [1, 1]])),
        "columns": lambda x: tf.gather(x, [1, 1, 0], axis=-1),
        "one per row": lambda x: tf.gather(x, [1, 0, 1], batch_dims=1),
        "several per row": lambda x: tf.gather(x, [[1, 1], [0, 1], [1, 0]], axis=1, batch_dims=1),
    }
    return _table(table, _normal(17, 3, 2))


def case_gather_nd():
    table = {
        "elements": lambda x: tf.gather_nd(x, [[0, 1, 1], [1, 2, 0], [0, 1, 1]]),
        "rows": lambda x: tf.gather_nd(x, tf.stack([tf.range(2), [2, 0]], axis=1)),
        "batched": lambda x: tf.gather_nd(x, [[1], [2]], batch_dims=1),
    }
    return _table(table, CUBE)


def case_gradient_of_a_looked_up_table_works_like_a_tensor():
    table = tf.Variable(_normal(18, 4, 2))
    with tf.GradientTape(persistent=True) as tape:
        rows = tf.nn.embedding_lookup(table, [[3, 1], [3, 3]])
        loss = tf.reduce_sum(rows**2)
        regularised = loss + tf.nn.l2_loss(table)
    grad = tape.gradient(loss, table)
    total = tf.Variable(tf.ones((4, 2)))
    total.assign_add(grad)
    return (
        rows,
        grad,
        tape.gradient(regularised, table),
        total,
        tf.norm(grad),
        tf.zeros((4, 2)) + grad,
    )


def case_scatter_nd_and_tensor_scatter():
    base, updates = _normal(19, 4, 2), _normal(20, 3, 2)
    return (
        _derive(lambda u: tf.scatter_nd([[3], [0], [3]], u, [4, 2]), updates),
        _derive(lambda x, u: tf.tensor_scatter_nd_add(x, [[3], [0], [3]], u), base, updates),
        _derive(lambda x, u: tf.tensor_scatter_nd_update(x, [[1, 0], [2, 1]], u[0]), base, updates),
    )


def case_segment_reductions():
    table = {
        "sum": lambda x: tf.math.unsorted_segment_sum(x, [2, 0, 2, -1], num_segments=4),
        "mean": lambda x: tf.math.unsorted_segment_mean(x, [2, 0, 2, 2], 3),
        "max": lambda x: tf.math.unsorted_segment_max(x, [1, 0, 1, 0], 2),
        "sorted sum": lambda x: tf.math.segment_sum(x, [0, 0, 2, 2]),
        "sorted mean": lambda x: tf.math.segment_mean(x, [0, 1, 1, 1]),
    }
    return _table(table, _normal(21, 4, 2))


def case_where():
    table = {
        "select": lambda a, b: tf.where(a > 0, a * a, b),
        "broadcast condition": lambda a, b: tf.where([[True], [False]], a, b),
        "scalar branch": lambda a, b: tf.where(a > b, a, 0),
    }
    signs = tf.constant(MATRIX) > 0
    return (
        _table(table, MATRIX, _normal(22, 3)),
        tf.where(signs),
        tf.where(signs, 1.0, -1.0),
        tf.where(signs, 1, 0),
    )


def case_clip_by_value():
    x = np.array([-2.0, -1.0, 0.3, 1.0, 4.0], np.float32)
    return (
        _derive(lambda x: tf.clip_by_value(x, -1, 1), x),
        _derive(tf.clip_by_value, x, np.float32(-1.5), np.full(5, 0.5, np.float32)),
    )


def case_clip_by_norm():
    grads = [tf.constant([3.0, 4.0]), None, tf.constant([[12.0]])]
    return (
        _table({str(c): lambda x, c=c: tf.clip_by_norm(x, c) for c in (0.5, 5.0)}, MATRIX),
        _derive(lambda x: tf.clip_by_norm(x, 0.6, axes=[1]), MATRIX),
        tf.clip_by_norm(tf.zeros(2), 1.0),
        tf.clip_by_global_norm(grads, 6.5),
        tf.clip_by_global_norm(grads, 100.0),
    )


def case_argmax_and_argmin():
    x = tf.constant([[1.0, 7.0, 7.0], [4.0, 0.0, 4.0]])
    return (
        tf.argmax(x),
        tf.argmax(x, axis=1),
        tf.argmin(x, -1),
        tf.argmax(x, 1, output_type=tf.int32),
    )


def case_top_k_and_sort():
    x, ties = _normal(23, 2, 4), tf.constant([2.0, 5.0, 2.0, 5.0])
    best = tf.math.top_k(ties, k=3)
    table = {
        "top_k": lambda x: tf.math.top_k(x, k=2).values,
        "ascending": tf.sort,
        "descending": lambda x: tf.sort(x, axis=0, direction="DESCENDING"),
    }
    return (
        _table(table, x),
        best.values,
        best.indices,
        tf.argsort(x),
        tf.argsort(x, direction="DESCENDING"),
    )


# Neural network operations


def case_piecewise_linear_activations():
    x = np.array([-2.0, 0.0, 0.7, 6.0, 7.5], np.float32)
    return _named(tf.nn, "relu relu6 leaky_relu", x), _derive(
        lambda x: tf.nn.leaky_relu(x, alpha=0.01), x
    )


def case_smooth_activations():
    return (
        _named(tf.nn, "sigmoid tanh softplus elu selu silu gelu", SIGNED),
        _derive(tf.nn.softsign, SIGNED, order=1),
        _derive(lambda x: tf.nn.gelu(x, approximate=True), SIGNED),
        _derive(tf.math.log_sigmoid, SIGNED),
    )


def case_activations_stay_finite_when_saturated():
    x = np.array([-200.0, -30.0, 30.0, 200.0], np.float32)
    return _named(tf.nn, "sigmoid tanh softplus elu silu", x, order=1), _derive(
        tf.math.log_sigmoid, x, order=1
    )


def case_softmax_and_log_softmax():
    table = {
        "softmax": tf.nn.softmax,
        "first axis": lambda x: tf.nn.softmax(x, axis=0),
        "masked": lambda x: tf.nn.softmax(x + tf.constant([0.0, -1e9, 0.0])),
        "log_softmax": tf.nn.log_softmax,
        "log first axis": lambda x: tf.nn.log_softmax(x, axis=0),
    }
    return _table(table, 2 * MATRIX), tf.nn.log_softmax([1000.0, 0.0, 999.0])


def case_softmax_cross_entropy():
    labels = np.array([[0.0, 1.0, 0.0], [0.2, 0.3, 0.5]], np.float32)
    return (
        _derive(lambda z: tf.nn.softmax_cross_entropy_with_logits(labels, z), MATRIX),
        _derive(
            lambda y, z: tf.nn.softmax_cross_entropy_with_logits(labels=y, logits=z),
            labels,
            MATRIX,
            order=1,
        ),
        tf.nn.softmax_cross_entropy_with_logits(labels, 1000.0 * MATRIX),
    )


def case_sparse_softmax_cross_entropy():
    def loss(labels):
        return lambda z: tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=z)

    return (
        _derive(loss([2, 0]), MATRIX),
        _derive(loss(np.array([[0, 1, 1], [1, 0, 0]])), CUBE),
        _derive(loss([1, 1]), 1000.0 * MATRIX, order=1),
    )


def case_sigmoid_cross_entropy():
    labels = np.array([0.0, 1.0, 0.3, 1.0, 0.0], np.float32)
    hard = np.array([0.0, 0.0, 100.0, -100.0, -100.0], np.float32)
    return (
        _derive(
            lambda y, z: tf.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=z), labels, SIGNED
        ),
        _derive(lambda z: tf.nn.sigmoid_cross_entropy_with_logits(labels, z), hard, order=1),
    )


def case_conv2d_valid():
    return _derive(
        lambda x, k: tf.nn.conv2d(x, k, 1, "VALID"),
        _normal(24, 2, 4, 3, 2),
        _normal(25, 3, 2, 2, 3),
    )


def case_conv2d_same_with_strides_pads_at_the_end():
    image = _normal(26, 1, 4, 5, 1)
    return (
        _derive(
            lambda x, k: tf.nn.conv2d(x, k, [1, 2, 2, 1], padding="SAME"),
            image,
            _normal(27, 3, 3, 1, 2),
        ),
        _derive(
            lambda x, k: tf.nn.conv2d(x, k, strides=[1, 2], padding="SAME"),
            image,
            _normal(28, 2, 2, 1, 1),
        ),
    )


def case_conv2d_dilated_and_explicitly_padded():
    """TensorFlow's CPU kernel has no dilated gradient; layers.py checks that one through Conv2D."""
    image, kernel = _normal(29, 1, 5, 4, 1), _normal(30, 2, 2, 1, 1)
    return (
        tf.nn.conv2d(image, kernel, 1, "SAME", dilations=2),
        _derive(
            lambda x, k: tf.nn.conv2d(x, k, 2, [[0, 0], [1, 0], [1, 1], [0, 0]]), image, kernel
        ),
    )


def case_conv1d_and_transposed_conv2d():
    def upsample(x, k):
        return tf.nn.conv2d_transpose(x, k, output_shape=[1, 4, 4, 1], strides=2, padding="SAME")

    return (
        _derive(
            lambda x, k: tf.nn.conv1d(x, k, stride=2, padding="SAME"),
            _normal(31, 1, 6, 2),
            _normal(32, 3, 2, 2),
        ),
        _derive(upsample, _normal(33, 1, 2, 2, 2), _normal(34, 3, 3, 1, 2)),
    )


def case_max_pool():
    table = {
        "valid": lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        "same": lambda x: tf.nn.max_pool(
            x - 5.0, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"
        ),
        "overlapping": lambda x: tf.nn.max_pool2d(x, 3, 1, "VALID"),
    }
    ties = np.ones((1, 2, 4, 1), np.float32)
    return _table(table, _normal(35, 1, 5, 3, 2)), _derive(table["valid"], ties, order=1)


def case_average_pool_does_not_count_padding():
    table = {
        "valid": lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
        "same": lambda x: tf.nn.avg_pool(x, ksize=3, strides=2, padding="SAME"),
    }
    return _table(table, _normal(36, 1, 5, 4, 2))


def case_moments_and_batch_normalization():
    def normalise(x, offset, scale):
        mean, variance = tf.nn.moments(x, axes=[0, 1])
        return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)

    return (
        _derive(lambda x: list(tf.nn.moments(x, axes=[-1], keepdims=True)), MATRIX),
        _derive(normalise, CUBE, SIGNED[:2], POSITIVE[1:3]),
    )


def case_l2_normalize_bias_add_and_idle_dropout():
    return (
        _derive(lambda x: tf.nn.l2_normalize(x, axis=1), MATRIX),
        _derive(tf.math.l2_normalize, MATRIX),
        tf.nn.l2_normalize(tf.zeros((1, 2)), axis=-1),
        _derive(tf.nn.bias_add, CUBE, SIGNED[:2]),
        _derive(lambda x: tf.nn.dropout(x, rate=0.0), MATRIX),
    )


# Linear algebra


def case_diagonals_and_triangles():
    table = {
        "diag": lambda x: tf.linalg.diag(x[:2]),
        "diag_part": tf.linalg.diag_part,
        "set_diag": lambda x: tf.linalg.set_diag(x, tf.exp(x[0])),
        "trace": tf.linalg.trace,
        "lower": lambda x: tf.linalg.band_part(x, -1, 0),
        "band": lambda x: tf.linalg.band_part(x, 0, 1),
    }
    return _table(table, _normal(37, 3, 3))


def case_inverse_and_solve():
    a = _spd(38) + 0.2 * _normal(39, 3, 3)
    return (
        _derive(tf.linalg.inv, a),
        _derive(tf.linalg.solve, a, MATRIX.T),
        _derive(tf.linalg.solve, _spd(40, 2), CUBE),
    )


def case_determinants():
    a = _spd(41) + 0.2 * _normal(42, 3, 3)
    return (
        _derive(tf.linalg.det, a),
        _derive(lambda m: tf.linalg.logdet(0.5 * (m + tf.linalg.matrix_transpose(m))), _spd(43, 2)),
        list(tf.linalg.slogdet(-a)),
    )


def case_cholesky_and_its_solvers():
    lower = np.linalg.cholesky(_spd(44)).astype(np.float32)
    return (
        _derive(tf.linalg.cholesky, _spd(45, 2), order=1),
        _derive(lambda a: tf.linalg.cholesky(a @ tf.transpose(a) + tf.eye(2)), MATRIX),
        _derive(tf.linalg.triangular_solve, lower, MATRIX.T),
        _derive(
            lambda a, b: tf.linalg.triangular_solve(a, b, lower=True, adjoint=True), lower, MATRIX.T
        ),
        _derive(tf.linalg.cholesky_solve, lower, MATRIX.T),
    )


def case_eigenvalues_and_singular_values():
    return (
        _derive(lambda a: tf.linalg.eigh(a + tf.transpose(a))[0], _normal(46, 3, 3), order=1),
        _derive(lambda a: tf.linalg.svd(a, compute_uv=False), _normal(47, 3, 2), order=1),
    )


# Dtypes, broadcasting and emptiness


def case_inferred_dtypes():
    values = (
        1,
        1.5,
        True,
        [1, 2.5],
        2**40,
        np.arange(2),
        np.ones(2),
        np.float64(1),
        np.uint8(3),
        [np.ones(1, np.float32)],
    )
    return (
        [tf.constant(v) for v in values],
        [tf.Variable(v).dtype.name for v in values],
        tf.convert_to_tensor(np.arange(2), dtype=tf.float32),
        tf.Variable(np.ones(2), dtype="float32"),
        [
            tf.float32 == np.float32,
            tf.float32 == "float32",
            tf.int32.is_integer,
            tf.float64.is_floating,
        ],
    )


def case_python_numbers_and_lists_adopt_the_tensor_dtype():
    half, double, long = tf.ones(2, tf.float16), tf.ones(2, tf.float64), tf.ones(2, tf.int64)
    return (
        half * 0.5,
        double * 0.1,
        0.1 + double,
        double * [0.1, 3],
        [1, 2] - double,
        long * 2**40,
        tf.maximum(double, 1.1),
    )


def case_numpy_operands_adopt_the_tensor_dtype():
    x, v = tf.constant([[1.0, 2.0]]), tf.Variable([[1.0, 2.0]])
    doubles = np.array([[0.5, 4.0]])
    return {
        "right": [x * doubles, x + np.float64(2), x @ doubles.T, v - doubles, x * np.array([2, 3])],
        "left": [
            doubles * x,
            np.float64(2) + x,
            doubles.T @ x,
            doubles - v,
            doubles / x,
            doubles > x,
        ],
        "still tensors": [tf.is_tensor(y) for y in (doubles * x, np.float32(2) * v, doubles.T @ v)],
        "gradient": _derive(lambda x: doubles * x / np.sqrt(2.0), x.numpy()),
        "arrays alone": [tf.exp(doubles), tf.reduce_mean(doubles), tf.matmul(doubles, doubles.T)],
    }


def case_integer_division():
    x = tf.constant([1, 7])
    return (
        x / 2,
        x / x,
        3 / x,
        tf.cast(x, tf.int64) / 2,
        tf.cast(x, tf.uint8) / 255,
        tf.divide(x, 2),
        x**2,
    )


def case_mismatched_dtypes_raise():
    single, double, whole = tf.ones((2, 2)), tf.ones((2, 2), tf.float64), tf.ones((2, 2), tf.int32)
    return {
        "float32 + float64": _error(lambda: single + double),
        "float32 * int32": _error(lambda: single * whole),
        "matmul": _error(lambda: tf.matmul(single, double)),
        "concat": _error(lambda: tf.concat([single, whole], 0)),
        "int32 == int64": _error(lambda: whole == tf.cast(whole, tf.int64)),
        "int32 * 0.5": _error(lambda: whole * 0.5),
        "sqrt of int32": _error(lambda: tf.sqrt(whole)),
        "constant": _error(lambda: tf.constant(1.5, tf.int32)),
        "convert": _error(lambda: tf.convert_to_tensor(single, tf.float64)),
    }


def case_cast():
    x = tf.constant([-1.7, 0.0, 0.5, 2.9])
    return (
        [tf.cast(x, d) for d in (tf.int32, tf.bool, tf.float16, "float64", np.int64)],
        tf.cast(x > 0, tf.float32),
        tf.cast(np.array([0, 255], np.uint8), tf.float32) / 255.0,
        tf.cast(3, x.dtype),
    )


def case_double_precision_is_kept_throughout():
    table = {
        "elementwise": lambda x: tf.tanh(0.1 * x) * tf.exp(x / 3) + tf.sqrt(x * x + 0.7),
        "softmax": tf.nn.log_softmax,
        "mean": lambda x: tf.reduce_mean(tf.sigmoid(x), axis=1),
        "matmul": lambda x: tf.matmul(x, tf.nn.softplus(x), transpose_b=True),
    }
    return _table(table, np.random.default_rng(48).normal(size=(2, 3)))


def case_conversion_to_python_and_numpy():
    x, n = tf.constant([[1.5, 2.5]]), tf.constant(2)
    source = np.ones(2, np.float32)
    kept = tf.constant(source)
    source[0] = 9.0
    kept.numpy()[1] = 9.0
    return (
        [
            float(x[0, 0]),
            int(x[0, 1]),
            bool(n > 1),
            list(range(n)),
            "abc"[n],
            f"{x[0, 0]:.2f}",
            "%.1f" % x[0, 1],
        ],
        [
            np.asarray(x),
            np.mean(x),
            np.array([x[0, 0], x[0, 1]]),
            isinstance(x[0, 0].numpy(), np.float32),
        ],
        [
            isinstance(x, tf.Tensor),
            isinstance(tf.Variable(x), tf.Tensor),
            isinstance(tf.Variable(x), tf.Variable),
        ],
        kept,
        _error(lambda: bool(x > 0)),
        _error(lambda: len(n)),
    )


def case_broadcasting_sums_gradients_back():
    pairs = [((), (2, 2)), ((3, 1), (1, 2)), ((2, 1, 2), (3, 1)), ((1, 1), (3,)), ((1,), ())]
    return [
        _derive(lambda a, b: a * b + tf.sin(a - b), _normal(49, *p), _normal(50, *q))
        for p, q in pairs
    ]


def case_empty_tensors():
    empty, w = np.zeros((0, 3), np.float32), _normal(51, 3, 2)
    return (
        [
            reduce(empty, axis=0)
            for reduce in (tf.reduce_sum, tf.reduce_prod, tf.reduce_mean, tf.reduce_max)
        ],
        _derive(lambda x, w: tf.nn.softmax(x @ w), empty, w, order=1),
        _derive(lambda x, w: tf.concat([x, tf.transpose(w)], 0), empty, w, order=1),
        _derive(lambda w: tf.reduce_sum(w[w > 100.0]), w, order=1),
        tf.gather(w, tf.zeros([0], tf.int32)),
        tf.matmul(empty, empty, transpose_a=True),
    )


def case_bad_shapes_and_indices_raise():
    x = tf.ones((2, 3))
    assert isinstance(_error(lambda: x @ tf.ones(3)), (ValueError, tf.errors.InvalidArgumentError))
    return {
        "broadcast": _error(lambda: x + tf.ones(2)),
        "matmul": _error(lambda: x @ x),
        "reshape": _error(lambda: tf.reshape(x, [4, -1])),
        "concat": _error(lambda: tf.concat([x, tf.ones((2, 2))], 0)),
        "axis": _error(lambda: tf.reduce_sum(x, axis=2)),
        "squeeze": _error(lambda: tf.squeeze(x, axis=0)),
        "index": _error(lambda: x[2]),
        "ragged": _error(lambda: tf.constant([[1.0], [1.0, 2.0]])),
    }
