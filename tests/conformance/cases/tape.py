"""GradientTape: what is recorded, what comes back, higher orders, custom rules and errors."""

import collections

import numpy as np
import tensorflow as tf


def _normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def _error(action):
    """The exception that the action raises."""
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


# What a tape records


def case_persistent_tape_answers_many_questions():
    x = tf.Variable([1.0, -2.0, 0.5])
    with tf.GradientTape(persistent=True) as tape:
        y = x * x
        z = tf.reduce_sum(y * y)
    return tape.gradient(z, x), tape.gradient(y, x), tape.gradient(z, y), tape.gradient(z, x)


def case_watch_takes_structures_and_frozen_variables():
    a, b = tf.constant(2.0), tf.constant([1.0, 3.0])
    frozen = tf.Variable(5.0, trainable=False)
    with tf.GradientTape() as tape:
        tape.watch({"a": a, "rest": [b, frozen]})
        y = a * frozen * tf.reduce_sum(b**2)
    return tape.gradient(y, (a, b, frozen))


def case_watch_only_covers_later_operations():
    x = tf.constant(3.0)
    with tf.GradientTape(persistent=True) as tape:
        early = x * x
        tape.watch(x)
        late = early * x
    return tape.gradient(early, x), tape.gradient(late, x)


def case_watch_accessed_variables_off():
    a, b = tf.Variable(2.0, name="a"), tf.Variable(3.0, name="b")
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(b)
        y = tf.sin(a) * tf.nn.softplus(b)
    return [v.name for v in tape.watched_variables()], tape.gradient(y, [a, b])


def case_watched_variables_come_in_creation_order():
    a, b, c = (tf.Variable(1.0, name=name) for name in "abc")
    with tf.GradientTape() as tape:
        y = c * 2.0 + a * c
    watched = tape.watched_variables()
    return [v.name for v in watched], watched[0] is a, tape.gradient(y, watched)


def case_stop_recording():
    x = tf.Variable(2.0)
    with tf.GradientTape(persistent=True) as tape:
        square = x * x
        with tape.stop_recording():
            cube = square * x
        y = square * cube
    return y, tape.gradient(y, x), tape.gradient(cube, x)


def case_stop_recording_leaves_other_tapes_running():
    x = tf.Variable(2.0)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            with inner.stop_recording():
                hidden = x**3
            y = hidden * x
    return inner.gradient(y, x), outer.gradient(y, x)


def case_reset_forgets_operations_and_watches():
    v, c = tf.Variable(2.0), tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(c)
        before = v**3 * c
        tape.reset()
        y = before + v * v * c
    return tape.gradient(y, [v, c])


def case_tape_can_be_entered_again():
    x = tf.Variable(1.5)
    tape = tf.GradientTape()
    with tape:
        a = x * x
    unrecorded = x * 10.0
    with tape:
        y = tf.sin(a) + unrecorded
    return tape.gradient(y, x)


def case_two_tapes_in_one_with_statement():
    g, d = tf.Variable(0.5), tf.Variable(-1.5)
    with tf.GradientTape() as first, tf.GradientTape() as second:
        score = tf.tanh(g * d)
        g_loss, d_loss = -score, score**2
    return first.gradient(g_loss, [g]), second.gradient(d_loss, [d])


def case_python_control_flow_records_the_path_taken():
    def run(start):
        x, up, down = tf.Variable(start), tf.Variable(1.5), tf.Variable(0.5)
        with tf.GradientTape() as tape:
            y = x
            if x > 0:
                while y < 10.0:
                    y = y * up
            else:
                y = y * down
        return y, tape.gradient(y, [x, up, down])

    return run(2.0), run(-2.0)


def case_leaving_through_numpy_or_an_integer_breaks_the_chain():
    x = tf.Variable([1.5, 2.5])
    with tf.GradientTape(persistent=True) as tape:
        square = x * x
        via_numpy = tf.reduce_sum(square.numpy())
        via_float = tf.constant(float(square[0])) * 2.0
        via_integer = tf.cast(tf.cast(square, tf.int32), tf.float32)
        via_variable = tf.Variable(square) * 2.0
        via_double = tf.cast(square, tf.float64) * 2.0
    return [
        tape.gradient(y, x) for y in (via_numpy, via_float, via_integer, via_variable, via_double)
    ]


def case_exception_inside_the_block_closes_the_tape():
    x = tf.Variable(3.0)
    try:
        with tf.GradientTape(persistent=True) as tape:
            inside = x * x
            raise KeyError("bad batch")
    except KeyError:
        outside = x * x
    return tape.gradient(inside, x), tape.gradient(outside, x)


# Targets and sources


def case_output_gradients():
    x = tf.Variable([1.0, 2.0, 3.0])
    with tf.GradientTape(persistent=True) as tape:
        y, z = x * x, tf.reduce_sum(tf.sin(x))
    seed = tf.constant([1.0, 0.0, -2.0])
    return (
        tape.gradient(y, x, output_gradients=seed),
        tape.gradient([y, z], x, output_gradients=[seed, tf.constant(10.0)]),
        tape.gradient(y, x, output_gradients=np.array([0.5, 0.5, 2.0], np.float32)),
    )


def case_unconnected_gradients():
    x, unused = tf.Variable(2.0), tf.Variable(np.ones((2, 3)))
    unwatched = tf.constant([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        y = x * tf.reduce_sum(unwatched)
    modes = (tf.UnconnectedGradients.NONE, tf.UnconnectedGradients.ZERO, "none", "zero")
    return [tape.gradient(y, [x, unused, unwatched], unconnected_gradients=mode) for mode in modes]


def case_non_scalar_target_is_summed():
    scale, x = tf.Variable(2.0), tf.Variable(_normal(0, 2, 3))
    with tf.GradientTape() as tape:
        y = tf.sigmoid(scale * x)
    return tape.gradient(y, [scale, x])


def case_multiple_targets_are_summed():
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        a = x**2
        b = tf.reduce_sum(1.0 / a)
    return (
        tape.gradient([a, b], x),
        tape.gradient({"a": a, "more": (b,)}, x),
        tape.gradient([a, tf.constant(1.0)], x),
    )


def case_intermediate_sources_need_no_watch():
    w = tf.Variable(_normal(1, 3, 2))
    x = tf.constant(_normal(2, 2, 3))
    with tf.GradientTape() as tape:
        before = x @ w
        hidden = tf.tanh(before)
        loss = tf.reduce_sum(hidden**2) + tf.reduce_sum(before)
    return tape.gradient(loss, [hidden, before, w, x])


def case_target_that_is_its_own_source():
    c, v = tf.constant([1.0, 2.0]), tf.Variable([3.0, 4.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(c)
        y = c * v
        copy = tf.identity(c)
    return tape.gradient(c, c), tape.gradient(y, y), tape.gradient(copy, c), tape.gradient(y, copy)


def case_source_containers_keep_their_type():
    Pair = collections.namedtuple("Pair", "weight bias")
    pair = Pair(tf.Variable(2.0), tf.Variable(1.0))
    with tf.GradientTape(persistent=True) as tape:
        y = (pair.weight * 3.0 + pair.bias) ** 2
    named = tape.gradient(y, pair)
    ordered = tape.gradient(y, collections.OrderedDict(z=pair.weight, a=pair.bias))
    repeated = tape.gradient(y, [pair.weight, pair.weight])
    return named.weight, named.bias, list(ordered), ordered, repeated, tape.gradient(y, [])


def case_integer_sources_have_no_gradient():
    count, index, x = tf.Variable(3), tf.constant([1, 0]), tf.Variable([2.0, 5.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(index)
        y = tf.cast(count, tf.float32) * tf.reduce_sum(x * tf.cast(index, tf.float32))
        best = tf.argmax(x)
    return tape.gradient(y, [count, index, x]), tape.gradient(best, x)


def case_gradients_take_the_dtype_of_each_source():
    half, single, double = (
        tf.Variable([0.5, 1.5], dtype=d) for d in (tf.float16, tf.float32, tf.float64)
    )
    with tf.GradientTape() as tape:
        y = tf.reduce_sum(tf.cast(half, tf.float64) * tf.cast(single, tf.float64) * double**2)
    return tape.gradient(y, [half, single, double])


def case_long_chain_and_wide_fan_out():
    x = tf.Variable(tf.constant(0.5, tf.float64))
    with tf.GradientTape(persistent=True) as tape:
        deep = x
        for _ in range(600):
            deep = deep * 0.999 + 0.001
        doubled = x
        for _ in range(40):
            doubled = 0.5 * doubled + 0.51 * doubled
    return tape.gradient(deep, x), tape.gradient(doubled, x)


# Higher orders


def case_nested_tapes_to_third_order():
    x = tf.Variable([0.3, -1.2, 2.0])
    with tf.GradientTape() as third:
        with tf.GradientTape() as second:
            with tf.GradientTape() as first:
                y = tf.tanh(x) * tf.exp(0.5 * x) + x**4
            d1 = first.gradient(y, x)
        d2 = second.gradient(d1, x)
    return d1, d2, third.gradient(d2, x)


def case_each_nested_tape_watches_for_itself():
    x = tf.constant(2.0)

    def second_derivative(outer_watches, inside):
        with tf.GradientTape() as outer:
            if outer_watches:
                outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = x**3
            if inside:
                slope = inner.gradient(y, x)
        if not inside:
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x)

    return (
        second_derivative(True, True),
        second_derivative(False, True),
        second_derivative(True, False),
    )


def case_persistent_tape_records_its_own_gradient_call():
    x, t = tf.constant([0.2, 0.7]), tf.constant([1.0, 0.5])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, t])
        u = tf.sin(2.0 * x) * tf.exp(-t)
        u_x = tape.gradient(u, x)
    return u_x, tape.gradient(u, t), tape.gradient(u_x, x), tape.gradient(u_x, t)


def case_gradient_inside_the_block_ends_a_plain_tape():
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = x**3
        slope = tape.gradient(y, x)
    return slope, _error(lambda: tape.gradient(slope, x))


def case_second_derivative_of_linear_pieces():
    """A slope that does not depend on x is unconnected; relu's slope is flat, connected or not."""

    def second(f, unconnected="none"):
        x = tf.Variable([1.5, -2.0])
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = f(x)
            slope = inner.gradient(y, x)
        return outer.gradient(slope, x, unconnected_gradients=unconnected)

    return [second(f) for f in (lambda x: 3.0 * x + 1.0, tf.reduce_mean, lambda x: x * x)], second(
        tf.nn.relu, "zero"
    )


def case_gradient_norm_penalty_reaches_the_weights():
    w, b, v = (
        tf.Variable(0.5 * _normal(40, 3, 4)),
        tf.Variable(_normal(4, 4)),
        tf.Variable(_normal(5, 4, 1)),
    )
    last_bias = tf.Variable(0.3)
    x = tf.constant(_normal(6, 5, 3))
    with tf.GradientTape() as outer:
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(x)
            score = tf.tanh(x @ w + b) @ v + last_bias
        penalty = tf.reduce_mean((tf.norm(inner.gradient(score, x), axis=1) - 1.0) ** 2)
    return penalty, outer.gradient(penalty, [w, b, v, last_bias])


def case_hessian_vector_product_by_output_gradients():
    x, direction = tf.Variable(_normal(7, 4)), tf.constant(_normal(8, 4))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = tf.reduce_logsumexp(x * x)
        slope = inner.gradient(y, x)
    return outer.gradient(slope, x, output_gradients=direction)


def case_jacobian_shapes_and_structures():
    w, b, unused = tf.Variable(_normal(9, 3, 2)), tf.Variable(0.5), tf.Variable([1.0, 2.0])
    x = tf.constant(_normal(10, 2, 3))
    with tf.GradientTape(persistent=True) as tape:
        y = tf.tanh(x @ w + b)
        total = tf.reduce_sum(y)
    return (
        tape.jacobian(y, {"w": w, "b": b, "unused": unused}),
        tape.jacobian(total, w),
        tape.jacobian(y, unused, unconnected_gradients=tf.UnconnectedGradients.ZERO),
        tape.jacobian(y, b, experimental_use_pfor=False),
    )


def case_hessian_is_the_jacobian_of_the_gradient():
    x = tf.Variable([-1.2, 1.0, 0.5])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = tf.reduce_sum(10.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)
        slope = inner.gradient(y, x)
    return slope, outer.jacobian(slope, x)


def case_batch_jacobian():
    w, x = tf.constant(_normal(11, 3, 2)), tf.constant(_normal(12, 4, 3))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.nn.softmax(x @ w)
        outer_product = y[:, :, None] * y[:, None, :]
    return tape.batch_jacobian(y, x), tape.batch_jacobian(outer_product, x)


def case_batch_jacobian_is_differentiable():
    w, x = tf.Variable(_normal(13, 3, 2)), tf.constant(_normal(14, 4, 3))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            code = tf.sigmoid(x @ w)
        contraction = tf.reduce_sum(inner.batch_jacobian(code, x) ** 2)
    return contraction, outer.gradient(contraction, w)


# Custom rules


def case_custom_gradient_replaces_the_rule():
    @tf.custom_gradient
    def log1pexp(x):
        return tf.math.log(1.0 + tf.exp(x)), lambda upstream: upstream * tf.sigmoid(x)

    @tf.custom_gradient
    def reverse(x):
        return x, lambda upstream: -0.5 * upstream

    x = tf.constant([0.0, 2.0, 100.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = log1pexp(x)
        z = reverse(x) * 3.0 + x
    return tape.gradient(y, x), z, tape.gradient(z, x)


def case_custom_gradient_with_several_inputs_and_outputs():
    @tf.custom_gradient
    def mix(a, b, c):
        def backward(d_sum, d_product):
            return d_sum + d_product * b, d_sum + d_product * a, None

        return (a + b + c, a * b), backward

    a, b, c = tf.constant(2.0), tf.constant(5.0), tf.constant(1.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([a, b, c])
        total, product = mix(a, b, c)
        both = total * product
    return tape.gradient(both, [a, b, c]), tape.gradient(total, [a, b, c])


def case_custom_gradient_with_variables():
    w = tf.Variable([2.0, 3.0])
    seen = []

    @tf.custom_gradient
    def scaled(x):
        def backward(upstream, variables):
            seen.append([v is w for v in variables])
            return upstream * w, [10.0 * upstream * x]

        return x * w, backward

    @tf.custom_gradient
    def forgets_the_variable(x):
        return x * w, lambda upstream: upstream

    x = tf.constant([1.0, -1.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = scaled(x) ** 2
    return tape.gradient(y, [x, w]), seen, _error(lambda: forgets_the_variable(x))


def case_custom_gradient_can_be_differentiated_again():
    @tf.custom_gradient
    def cube(x):
        return x**3, lambda upstream: upstream * 4.0 * x * x

    x = tf.constant(1.5)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.sin(cube(x))
        slope = inner.gradient(y, x)
    return slope, outer.gradient(slope, x)


def case_recompute_grad_runs_the_block_again():
    w = tf.Variable(_normal(15, 3, 3))
    calls = []

    @tf.recompute_grad
    def block(h):
        calls.append(1)
        return h + tf.tanh(h @ w)

    x = tf.constant(_normal(16, 2, 3))
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_mean(block(block(x)) ** 2)
    forward_calls = len(calls)
    return loss, tape.gradient(loss, [x, w]), forward_calls, len(calls)


def case_grad_pass_through():
    x = tf.constant([0.4, 1.6, -2.3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.grad_pass_through(tf.round)(x * 2.0) ** 2
    return y, tape.gradient(y, x)


def case_forward_accumulator():
    w, x = tf.Variable(_normal(17, 3, 2)), tf.constant(_normal(18, 2, 3))
    tangents = [tf.constant(_normal(41, 3, 2)), tf.ones_like(x)]
    with tf.autodiff.ForwardAccumulator(primals=[w, x], tangents=tangents) as accumulator:
        hidden = tf.tanh(x @ w)
        loss = tf.reduce_sum(hidden**2)
        apart = tf.constant([1.0, 2.0]) * 2.0
    return (
        accumulator.jvp({"hidden": hidden, "loss": loss}),
        accumulator.jvp(apart),
        accumulator.jvp(apart, unconnected_gradients=tf.UnconnectedGradients.ZERO),
    )


def case_forward_over_reverse_and_reverse_over_forward():
    x, direction = tf.Variable([0.5, -1.0, 2.0]), tf.constant([1.0, 0.5, -1.0])

    def f():
        return tf.reduce_sum(tf.sin(x) * tf.reduce_sum(x * x))

    with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
        with tf.GradientTape() as tape:
            y = f()
        slope = tape.gradient(y, x)
    forward_over_reverse = accumulator.jvp(slope)
    with tf.GradientTape() as tape:
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            y = f()
        along = accumulator.jvp(y)
    return forward_over_reverse, along, tape.gradient(along, x)


# Variables and containers


def case_assignment_between_forward_and_backward():
    """The backward pass uses the values that the forward pass read."""
    w, x = tf.Variable([[1.0, 2.0], [3.0, 4.0]]), tf.Variable([[1.0, -1.0]])
    with tf.GradientTape(persistent=True) as tape:
        y = tf.reduce_sum((x @ w) ** 2) + tf.reduce_sum(w * w)
    w.assign_sub(0.1 * tape.gradient(y, w))
    x.assign([[10.0, 10.0]])
    return w, tape.gradient(y, [w, x])


def case_assignment_inside_the_block():
    x, state = tf.Variable(3.0), tf.Variable(0.0)
    with tf.GradientTape(persistent=True) as tape:
        state.assign_add(x)
        through_state = state**2
        before = x * x
        x.assign(5.0)
        both_reads = before + x * x
    return tape.gradient(through_state, [x, state]), both_reads, tape.gradient(both_reads, x)


def case_variable_reads_are_snapshots():
    v = tf.Variable([1.0, 2.0, 3.0])
    reads = [
        v.read_value(),
        tf.identity(v),
        tf.convert_to_tensor(v),
        v[:2],
        tf.reshape(v, [3, 1]),
        v.numpy(),
    ]
    twin = tf.Variable(v)
    v.assign_add([10.0, 10.0, 10.0])
    v[0].assign(-1.0)
    return reads, twin, v


def case_module_collects_variables():
    class Affine(tf.Module):
        def __init__(self, seed, name=None):
            super().__init__(name=name)
            self.w = tf.Variable(_normal(seed, 2, 2), name="w")
            self.b = tf.Variable(_normal(seed + 1, 2), name="b")
            self.calls = tf.Variable(0, trainable=False, name="calls")

        def __call__(self, x):
            self.calls.assign_add(1)
            return tf.tanh(x @ self.w + self.b)

    class SmallNet(tf.Module):
        def __init__(self):
            super().__init__()
            self.blocks = [Affine(20)]
            self.blocks.append(Affine(22, name="second"))
            self.again = self.blocks[0]
            self.scale = tf.Variable(2.0, name="scale")

        def __call__(self, x):
            return self.scale * self.again(self.blocks[1](self.blocks[0](x)))

    net = SmallNet()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(net(tf.ones((1, 2))))
    return (
        [net.name] + [m.name for m in net.submodules],
        [v.name for v in net.variables],
        [v for v in net.variables if not v.trainable],
        tape.gradient(loss, net.trainable_variables),
    )


def case_nest_utilities():
    params = {"w": [tf.Variable(1.0), tf.Variable([2.0, 3.0])], "b": (tf.Variable(4.0),)}
    with tf.GradientTape() as tape:
        loss = tf.add_n([tf.reduce_sum(p**2) for p in tf.nest.flatten(params)])
    grads = tape.gradient(loss, params)
    tf.nest.assert_same_structure(params, grads)
    return (
        tf.nest.map_structure(lambda p, g: p - 0.25 * g, params, grads),
        tf.nest.flatten(grads),
        tf.nest.pack_sequence_as(params, [1, 2, 3]),
        tf.nest.flatten([None, {"k": "text"}, ()]),
        [tf.nest.is_nested(item) for item in (params, (), "text", loss, np.zeros(2))],
        _error(lambda: tf.nest.map_structure(lambda a, b: a, [1, 2], [1, 2, 3])),
        _error(lambda: tf.nest.pack_sequence_as(params, [1, 2])),
    )


def case_variables_as_dictionary_keys():
    a, b = tf.Variable(1.0), tf.Variable(1.0)
    slots = {a.ref(): "first", b.ref(): "second"}
    return (
        slots[b.ref()],
        a.ref().deref() is a,
        a == b,
        _error(lambda: {a: 1}),
        _error(lambda: {a + b}),
    )


# Errors


def case_error_plain_tape_answers_once():
    x = tf.Variable([[1.0, 2.0]])
    with tf.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)
    return [
        _error(lambda: ask(y, x)) for ask in (tape.gradient, tape.jacobian, tape.batch_jacobian)
    ]


def case_error_watching_something_that_is_not_a_tensor():
    with tf.GradientTape() as tape:
        return [
            _error(lambda: tape.watch(item)) for item in (3.0, np.ones(2, np.float32), [1.0, 2.0])
        ]


def case_error_misusing_the_context():
    tape = tf.GradientTape()

    def enter_twice():
        with tape:
            with tape:
                pass

    def pause_a_closed_tape():
        with tape.stop_recording():
            pass

    return _error(enter_twice), _error(pause_a_closed_tape)


def case_error_bad_gradient_arguments():
    x = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    with tf.GradientTape(persistent=True) as tape:
        y = x * x
        one_row = tf.reduce_sum(y, axis=0, keepdims=True)
        flat = tf.reduce_sum(y, axis=1)
    return {
        "no target": _error(lambda: tape.gradient(None, x)),
        "unknown mode": _error(lambda: tape.gradient(y, x, unconnected_gradients="ones")),
        "batch sizes differ": _error(lambda: tape.batch_jacobian(one_row, x)),
        "rank one target": _error(lambda: tape.batch_jacobian(flat, x)),
    }


def case_error_custom_gradient_returns_too_few():
    @tf.custom_gradient
    def product(a, b):
        return a * b, lambda upstream: upstream * b

    a, b = tf.constant(2.0), tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch([a, b])
        y = product(a, b)
    return _error(lambda: tape.gradient(y, [a, b]))


def case_error_bad_assignments():
    v = tf.Variable([1.0, 2.0])

    def plus_equals():
        alias = v
        alias += 1.0

    def item_assignment():
        v[0] = 3.0

    return {
        "shape": _error(lambda: v.assign([1.0, 2.0, 3.0])),
        "dtype": _error(lambda: v.assign(tf.constant([1, 2]))),
        "plus equals": _error(plus_equals),
        "item": _error(item_assignment),
        "tensor": _error(lambda: (v + 1.0).assign([0.0, 0.0])),
        "unchanged": v,
    }
