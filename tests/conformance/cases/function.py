"""tf.function: tracing, state, structures, tapes on either side, and explicit control flow."""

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


def case_traces_once_per_shape_and_dtype():
    traces = []

    @tf.function
    def total(x):
        traces.append([x.dtype.name, list(x.shape)])
        return tf.reduce_sum(x * x)

    inputs = (
        tf.constant([1.0, 2.0]),
        tf.constant([3.0, 4.0]),
        tf.constant([1.0, 2.0, 3.0]),
        tf.constant([1, 2]),
        np.array([5.0, 6.0], np.float32),
        np.array([5.0, 6.0]),
    )
    return [total(x) for x in inputs], traces


def case_python_arguments_select_a_trace():
    traces = []

    @tf.function
    def apply(x, power=2, training=False, bias=None):
        traces.append([power, training, bias is None])
        y = x**power
        if training:
            y = y * 0.5
        return y if bias is None else y + bias

    x = tf.constant(3.0)
    results = [
        apply(x),
        apply(x, 2),
        apply(x, power=3),
        apply(x, training=True),
        apply(x=x + 1, power=3),
    ]
    return results + [apply(x, bias=x), apply(x, bias=2 * x)], traces


def case_captured_python_values_freeze_and_variables_do_not():
    settings, variable = {"scale": 2.0}, tf.Variable(1.0)

    @tf.function
    def f(x):
        return x * settings["scale"] + variable

    first = f(tf.constant(1.0))
    settings["scale"] = 100.0
    variable.assign(5.0)
    return first, f(tf.constant(1.0)), f(tf.constant([1.0]))


def case_variables_and_optimizer_state_made_on_the_first_call():
    class Regression(tf.Module):
        def __init__(self):
            super().__init__()
            self.w = None
            self.optimizer = tf.keras.optimizers.Adam(0.1)

        @tf.function
        def step(self, x, y):
            if self.w is None:
                self.w = tf.Variable(tf.ones((x.shape[-1], 1)))
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ self.w - y) ** 2)
            self.optimizer.apply_gradients([(tape.gradient(loss, self.w), self.w)])
            return loss

    x, y = _normal(0, 6, 3), _normal(1, 6, 1)
    first, second = Regression(), Regression()
    losses = [first.step(x, y) for _ in range(4)] + [second.step(x, y)]
    return losses, first.w, second.w, int(first.optimizer.iterations.numpy())


def case_error_new_variable_on_every_call():
    """The mistake is reported by the second call at the latest."""

    @tf.function
    def f(x):
        return tf.Variable(1.0) * x

    return _error(lambda: [f(tf.constant(1.0)) for _ in range(2)])


def case_assignments_happen_in_program_order():
    a, b, calls = tf.Variable(1.0), tf.Variable(10.0), tf.Variable(0)

    @tf.function
    def shuffle(x):
        old = a.read_value()
        a.assign(b + x)
        seen = a * 1.0
        b.assign(old)
        a.assign_sub(0.5)
        calls.assign_add(1)
        return old, seen, a + b

    return [shuffle(tf.constant(float(i))) for i in range(3)], a, b, calls


def case_variables_as_arguments():
    @tf.function
    def blend(targets, sources, rate):
        for target, source in zip(targets, sources):
            target.assign(rate * source + (1 - rate) * target)

    a, b, c = tf.Variable([0.0, 0.0]), tf.Variable([4.0, 8.0]), tf.Variable([1.0, 1.0])
    return [blend([a], [b], 0.5), blend([c], [a], 0.5), blend([a], [b], 0.5)], a, b, c


def case_nested_structures_in_and_out():
    Batch = collections.namedtuple("Batch", "x y")

    @tf.function
    def summarise(batch, extras):
        error = batch.x * extras["weights"][0] - batch.y * extras["weights"][1]
        return {"error": error, "parts": [Batch(batch.y, batch.x), None], "count": 2, "rate": 0.5}

    results = [
        summarise(
            Batch(tf.constant([1.0, k]), tf.constant([3.0, 4.0])),
            {"weights": (tf.constant(k), 0.5)},
        )
        for k in (2.0, 5.0)
    ]
    return results, results[1]["parts"][0].x


def case_results_of_earlier_calls_stay_intact():
    state = tf.Variable([1.0, 2.0])

    @tf.function
    def advance(x):
        state.assign(state * x)
        return state, x, tf.tanh(state)

    return [advance(tf.constant([k, -k])) for k in (0.5, 2.0, 3.0)]


def case_tape_inside_the_function():
    w, unused = tf.Variable(_normal(2, 3, 2)), tf.Variable(1.0)

    @tf.function
    def derivatives(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.reduce_sum(tf.sin(x @ w))
            slope = inner.gradient(y, x)
            penalty = tf.reduce_sum(slope**2)
        return slope, outer.gradient(penalty, [w, unused])

    first = derivatives(_normal(3, 2, 3))
    w.assign(w * 0.5)
    return first, derivatives(_normal(4, 2, 3))


def case_tape_outside_the_function():
    w = tf.Variable(_normal(5, 2, 2))
    captured = tf.constant([0.5, -0.5])

    @tf.function
    def layer(h):
        return tf.tanh(h @ w + captured), tf.argmax(h, axis=1)

    x = tf.constant(_normal(6, 3, 2))
    layer(x)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch([x, captured])
            hidden, best = layer(layer(x)[0])
            loss = tf.reduce_sum(hidden**2)
        first = inner.gradient(loss, [x, w, captured])
        size = tf.reduce_sum(first[0] ** 2)
    return best, first, outer.gradient(size, w)


def case_functions_call_functions_and_custom_gradients():
    @tf.custom_gradient
    def clip_gradient(x):
        return tf.identity(x), lambda upstream: tf.clip_by_value(upstream, -1.0, 1.0)

    @tf.function
    def energy(x):
        return tf.reduce_sum(clip_gradient(x) ** 2 + x * tf.stop_gradient(x))

    @tf.function(reduce_retracing=True)
    def force(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = energy(x) + energy(0.5 * x)
        return tape.gradient(y, x)

    return [force(tf.constant(x)) for x in ([0.2, 3.0], [-4.0, 0.1], [0.3, 0.7, -2.0])]


def case_input_signature_with_unknown_dimensions():
    w = tf.Variable(_normal(7, 3, 2))

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, 3], tf.float32),
            tf.TensorSpec(shape=(), dtype=tf.float32),
        ]
    )
    def mean_output(x, scale):
        rows = tf.shape(x)[0]
        with tf.GradientTape() as tape:
            y = tf.reshape(x @ w, [rows * 2]) * tf.cast(tf.range(rows * 2), tf.float32)
            loss = scale * tf.reduce_sum(y) / tf.cast(rows, tf.float32)
        return loss, tape.gradient(loss, w), tf.zeros([rows, x.shape[1]])

    results = [mean_output(_normal(8, n, 3), 2.0) for n in (1, 4)] + [
        mean_output([[1.0, 2.0, 3.0]], 3)
    ]
    assert isinstance(_error(lambda: mean_output(tf.ones((2, 4)), 1.0)), (TypeError, ValueError))
    return results


def case_cond_runs_one_branch():
    w, taken = tf.Variable(2.0), tf.Variable([0, 0])

    def root(x):
        taken.assign_add([1, 0])
        return tf.sqrt(x) * w

    def square(x):
        taken.assign_add([0, 1])
        return x * x * w

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(x > 0, lambda: root(x), lambda: square(x))
        return y, tape.gradient(y, [x, w])

    return [f(tf.constant(x)) for f in (step, tf.function(step)) for x in (4.0, -3.0, 9.0)], taken


def case_while_loop_with_a_trip_count_that_depends_on_data():
    rate = tf.Variable(1.5)

    def grow(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            steps, y = tf.while_loop(
                lambda i, y: tf.reduce_sum(y) < 20.0,
                lambda i, y: (i + 1, y * rate),
                (0, x),
                maximum_iterations=6,
            )
        return steps, y, tape.gradient(y, [x, rate])

    starts = ([1.0, 2.0], [9.0, 6.0], [0.01, 0.02])
    return [f(tf.constant(x)) for f in (grow, tf.function(grow)) for x in starts]


def case_scan_map_fn_and_tensor_array():
    discount = tf.Variable(0.9)

    @tf.function
    def f(rewards):
        def body(i, written):
            return i + 1, written.write(i, rewards[i] * discount ** tf.cast(i, tf.float32))

        with tf.GradientTape() as tape:
            returns = tf.scan(
                lambda later, r: r + discount * later, rewards, initializer=0.0, reverse=True
            )
            mapped = tf.map_fn(lambda r: tf.tanh(r * discount), rewards)
            _, written = tf.while_loop(
                lambda i, _: i < 4, body, (0, tf.TensorArray(tf.float32, size=4))
            )
            outputs = [returns, mapped, written.stack()]
        return outputs, tape.gradient(outputs, discount)

    return f(_normal(9, 4)), f(_normal(10, 4))


def case_running_functions_eagerly():
    modes = []

    @tf.function
    def f(x):
        modes.append(tf.executing_eagerly())
        return x + 1.0

    x = tf.constant(1.0)
    results = [f(x), f(x)]
    tf.config.run_functions_eagerly(True)
    try:
        results += [f(x), f(x)]
    finally:
        tf.config.run_functions_eagerly(False)
    return results + [f(x), f.python_function(x)], modes


def case_numpy_function_is_called_every_time():
    position = [0.0]

    def environment(action):
        position[0] += float(action)
        return np.float32(position[0])

    @tf.function
    def act(action):
        return tf.numpy_function(environment, [action * 2.0], tf.float32) + 0.5

    return [act(tf.constant(1.0)) for _ in range(3)]
