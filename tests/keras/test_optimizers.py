"""Optimizers: their state, their errors, and the work that they give the device."""

import copy
import weakref

import numpy as np
import pytest

import cutape as tf
from cutape.keras import optimizers
from cutape.keras.mixed_precision import LossScaleOptimizer
from tests.support import HOST_TRIPS, LAUNCHES, assert_close, count, device_events

RUNS = pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "function"])


def descend(optimizer, *variables, gradient=1.0):
    optimizer.apply_gradients([(tf.ones_like(v) * gradient, v) for v in variables])


def test_the_short_names_are_the_same_modules():
    for name in ("optimizers", "losses", "metrics", "initializers"):
        assert getattr(tf, name) is getattr(tf.keras, name)


@RUNS
def test_the_learning_rate_can_change_between_steps(wrap):
    w, optimizer = tf.Variable(0.0), tf.optimizers.SGD(1.0)
    step = wrap(lambda: descend(optimizer, w))
    step(), step()
    optimizer.learning_rate = 10
    step()
    optimizer.learning_rate.assign(100)
    step()
    assert (float(w), int(optimizer.iterations)) == (-112, 4)


def test_the_learning_rate_may_be_a_variable_or_any_python():
    class Stepped(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 1.0 if step < 1 else 10.0

    variable, rates = tf.Variable(1.0), iter([1.0, 10.0])
    for rate in (variable, Stepped(), lambda: next(rates)):
        w, optimizer = tf.Variable(0.0), optimizers.SGD(rate)
        descend(optimizer, w)
        variable.assign(10.0)
        descend(optimizer, w)
        assert float(w) == -11


def test_settings_changed_between_eager_steps_take_effect():
    w, optimizer = tf.Variable(0.0), optimizers.SGD(1.0)
    descend(optimizer, w)
    optimizer.clipvalue = 0.5
    descend(optimizer, w)
    optimizer.clipvalue, optimizer.momentum = None, 0.5
    descend(optimizer, w), descend(optimizer, w)
    assert float(w) == -(1 + 0.5 + 1 + 1.5)


def test_a_schedule_changed_between_eager_steps_takes_effect():
    w, optimizer = tf.Variable(0.0), optimizers.SGD(1.0)
    descend(optimizer, w)
    optimizer.learning_rate = schedule = optimizers.schedules.ExponentialDecay(5.0, 1, 2.0)
    descend(optimizer, w)
    schedule.initial_learning_rate = 25.0
    descend(optimizer, w)
    assert_close(w, -111)


def test_a_setting_may_be_a_variable():
    w, momentum = tf.Variable(0.0), tf.Variable(0.0)
    optimizer = optimizers.SGD(1.0, momentum)
    descend(optimizer, w)
    momentum.assign(0.5)
    descend(optimizer, w)
    assert float(w) == -2.5


def test_each_step_may_update_other_variables():
    variables, optimizer = [tf.Variable(0.0) for _ in range(8)], optimizers.SGD(1.0)
    optimizer.build(variables)
    for i in range(8):
        descend(optimizer, variables[i])
    with pytest.warns(UserWarning, match="gradient is None"):
        optimizer.apply([1.0] + [None] * 7)
    assert_close(variables, [-2] + [-1] * 7)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_adams_first_step_is_the_learning_rate(dtype):
    w = tf.Variable([0.0], dtype=dtype)
    descend(tf.optimizers.Adam(0.5, epsilon=0.0), w, gradient=3.0)
    assert_close(w, [-0.5], slack=0.1 if dtype == "float32" else 1)


def test_variables_can_be_spared_from_decay():
    a, b, c = (tf.Variable(1.0, name=name) for name in ("a", "b", "norm/gamma"))
    optimizer = optimizers.AdamW(0.5, weight_decay=1.0)
    optimizer.exclude_from_weight_decay([b], ["gamma"])
    descend(optimizer, a, b, c, gradient=0.0)
    assert_close([a, b, c], [0.5, 1, 1])


def test_a_step_is_hidden_from_tapes():
    w = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        optimizers.SGD(weight_decay=0.1).apply_gradients([(1.0, w)])
    assert tape.watched_variables() == ()


def test_state_can_be_copied():
    w, optimizer = tf.Variable([1.0, 2.0]), optimizers.Adam(0.1)
    descend(optimizer, w)
    twin_w, twin = copy.deepcopy((w, optimizer))
    other_w, other = tf.Variable(w), optimizers.Adam()
    other.build([other_w])
    other.set_weights([v.numpy() for v in optimizer.variables])
    for pair in ((optimizer, w), (twin, twin_w), (other, other_w)):
        descend(*pair, gradient=-3.0)
    assert_close([twin_w, other_w], [w, w])


@RUNS
def test_a_waiting_checkpoint_is_loaded_before_the_first_step(wrap):
    w, optimizer = tf.Variable(0.0), optimizers.SGD(1.0, momentum=0.5)
    optimizer._on_built = lambda: optimizer._checkpoint_children()["momentum/0"].assign(-10.0)
    wrap(lambda: descend(optimizer, w))()
    assert float(w) == -6


def test_a_checkpoint_finds_the_state_but_not_the_model():
    optimizer = optimizers.Adam()
    optimizer.extra = [tf.Variable(0)]
    optimizer.exclude_from_weight_decay([w := tf.Variable(1.0)])
    descend(optimizer, w)
    keys = ["iterations", "learning_rate", "momentum/0", "velocity/0", "extra/0"]
    assert list(optimizer._checkpoint_children()) == keys


@RUNS
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_an_overflow_changes_only_the_scale(wrap, bad):
    a, b = tf.Variable([1.0]), tf.Variable(2.0)
    inner = optimizers.AdamW(0.1, use_ema=True, global_clipnorm=1.0)
    optimizer = LossScaleOptimizer(inner, initial_scale=4.0, dynamic_growth_steps=2)
    step = wrap(lambda g: optimizer.apply([tf.ones(1), g], [a, b]))
    step(tf.constant(1.0))
    before = [v.numpy() for v in (a, b, *inner.variables)]
    step(tf.constant(bad))
    for variable, value in zip((a, b, *inner.variables), before, strict=True):
        np.testing.assert_array_equal(variable, value)
    scales = [float(optimizer.scale_loss(1.0))]
    for _ in range(2):
        step(tf.constant(1.0))
        scales.append(float(optimizer.scale_loss(1.0)))
    assert (scales, int(optimizer.iterations)) == ([2, 2, 4], 3)


def test_a_scaled_float16_loss_does_not_overflow():
    optimizer = LossScaleOptimizer(optimizers.SGD())
    assert float(optimizer.scale_loss(tf.constant(4.0, tf.float16))) == 2**17
    optimizer.learning_rate = 0.5
    assert float(optimizer.inner_optimizer.learning_rate) == 0.5


@pytest.mark.usefixtures("_without_collector")
@pytest.mark.parametrize("make", [optimizers.Adam, lambda: LossScaleOptimizer(optimizers.Adam())])
def test_a_dropped_optimizer_frees_its_state_at_once(make):
    w, optimizer = tf.Variable([1.0]), make()
    for _ in range(3):
        descend(optimizer, w)
    state = list(map(weakref.ref, optimizer.variables))
    del optimizer
    assert [v() for v in state] == [None] * len(state)


def test_a_setting_that_keeps_changing_is_not_compiled_each_time():
    w, optimizer = tf.Variable([0.0]), optimizers.SGD(1.0, weight_decay=0.0)
    want = 0.0
    for decay in (0.0, 0.1, 0.2, 0.3, 0.4, 0.4):
        optimizer.weight_decay = decay
        descend(optimizer, w)
        want = want * (1 - decay) - 1
    assert_close(w, [want])
    assert sum(step is not None for step in optimizer._compiled.values()) == 2


def test_an_eager_step_calls_a_constraint_every_time():
    limits = [3.0, 1.0, 2.0]
    layer = tf.keras.layers.Layer()
    w = layer.add_weight(shape=(), initializer="zeros", constraint=lambda x: x * 0 + limits.pop())
    optimizer, seen = optimizers.SGD(), []
    for _ in range(3):
        descend(optimizer, w)
        seen.append(float(w))
    assert seen == [2, 1, 3]


def test_an_eager_step_asks_a_subclass_for_its_learning_rate_every_time():
    rates = [4.0, 2.0, 1.0]

    class Stepped(optimizers.SGD):
        learning_rate = property(lambda self: rates.pop(), lambda self, value: None)

    w, optimizer = tf.Variable(0.0), Stepped()
    for _ in range(3):
        descend(optimizer, w)
    assert float(w) == -7


def launches(optimizer, variable_count):
    pairs = [(tf.ones(100 + i), tf.Variable(tf.ones(100 + i))) for i in range(variable_count)]
    for _ in range(3):
        optimizer.apply_gradients(pairs)
    with device_events() as events:
        optimizer.apply_gradients(pairs)
    assert count(events, *HOST_TRIPS) == 0
    return count(events, *LAUNCHES)


@pytest.mark.simulated
@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizers.AdamW(optimizers.schedules.CosineDecay(0.1, 9)),
        optimizers.RMSprop,
        lambda: optimizers.SGD(momentum=0.9),
    ],
)
def test_an_eager_step_is_fused_across_variables(make):
    assert launches(make(), 12) <= launches(make(), 3) <= 4


def used():
    optimizer = optimizers.SGD()
    descend(optimizer, tf.Variable(1.0))
    return optimizer


def set_scheduled_rate():
    optimizers.SGD(optimizers.schedules.CosineDecay(1.0, 1)).learning_rate = 0.1


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: optimizers.Adam(lr=0.1), ValueError, "'lr'"),
        (lambda: optimizers.Adam(beta_1=9), ValueError, "beta_1"),
        (lambda: optimizers.AdamW(weight_decay=None), ValueError, "weight_decay"),
        (lambda: optimizers.SGD(clipnorm=1, clipvalue=1), ValueError, "only one of"),
        (lambda: optimizers.SGD(gradient_accumulation_steps=1), ValueError, "at least 2"),
        (lambda: optimizers.SGD().apply_gradients([]), ValueError, "0 variables"),
        (lambda: optimizers.SGD().apply([None], [tf.Variable(1.0)]), ValueError, "is None"),
        (lambda: optimizers.SGD().apply([tf.Variable(1.0)], [tf.ones(())]), ValueError, "pairs"),
        (lambda: optimizers.SGD().apply([1.0], [tf.Variable([1.0])]), ValueError, r"shape \(1,\)"),
        (lambda: descend(used(), tf.Variable(1.0, name="new")), ValueError, "new:0"),
        (lambda: used().exclude_from_weight_decay(var_names=["b"]), ValueError, "before"),
        (lambda: descend(optimizers.Optimizer(1.0), tf.Variable(1.0)), NotImplementedError, "step"),
        (lambda: LossScaleOptimizer(LossScaleOptimizer(used())), ValueError, "inner_optimizer"),
        (set_scheduled_rate, TypeError, "schedule"),
        (lambda: optimizers.schedules.CosineDecay(1.0, 0), ValueError, "decay_steps"),
        (lambda: optimizers.schedules.PiecewiseConstantDecay([1], [1]), ValueError, "2 values"),
    ],
)
def test_errors(action, error, message):
    with pytest.raises(error, match=message):
        action()
