"""Initializers and seeding."""

import random

import numpy as np
import pytest

import cutape as tf
from cutape.keras import initializers
from tests.support import assert_close

SHAPE, FAN_IN, FAN_OUT = (2, 3, 40, 100), 240, 600
CUT = 2 / 0.87962566  # where a truncated normal of deviation 1 ends


@pytest.mark.parametrize(
    ("initializer", "mean", "stddev", "reach"),
    [
        (initializers.RandomNormal(1.0, 2.0), 1, 2, None),
        (tf.random_normal_initializer(), 0, 0.05, None),
        (initializers.TruncatedNormal(1.0, 2.0), 1, 4 / CUT, CUT),
        (initializers.RandomUniform(1, 3), 2, 3**-0.5, 3**0.5),
        (initializers.GlorotUniform(), 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5, 3**0.5),
        (initializers.GlorotNormal(), 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5, CUT),
        (initializers.HeNormal(), 0, (2 / FAN_IN) ** 0.5, CUT),
        ("he_uniform", 0, (2 / FAN_IN) ** 0.5, 3**0.5),
        ("LecunNormal", 0, FAN_IN**-0.5, CUT),
        (initializers.VarianceScaling(6, "fan_out", "untruncated_normal"), 0, 0.1, None),
    ],
)
def test_distribution(initializer, mean, stddev, reach):
    values = (initializers.get(initializer)(SHAPE).numpy() - mean) / stddev
    assert (values.dtype, values.shape) == (np.float32, SHAPE)
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.03)
    farthest = np.abs(values).max()
    assert farthest > 3 if reach is None else farthest == pytest.approx(reach, rel=0.01)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 2, 4)])
def test_orthogonal(shape):
    matrix = initializers.Orthogonal(gain=2.0)(shape, "float64").numpy().reshape(-1, shape[-1])
    assert_close(np.linalg.svd(matrix)[1], [2.0] * min(matrix.shape))


def test_constants():
    assert_close(initializers.Constant([1, 2])((2, 2)), [[1, 2], [1, 2]])
    assert_close([initializers.Zeros()([1]), tf.zeros_initializer()([1])], [[0], [0]])
    assert_close([initializers.Ones()([1]), tf.ones_initializer()([1])], [[1], [1]])
    assert initializers.Ones()((), dtype=tf.int32).dtype == tf.int32


def test_only_a_seeded_initializer_repeats_itself():
    seeded, fresh = initializers.HeNormal(seed=0), initializers.HeNormal()
    assert_close(seeded((2, 2)), seeded((2, 2)))
    assert not np.array_equal(fresh((2, 2)), fresh((2, 2)))


def test_set_random_seed_repeats_a_run():
    def run(seed):
        tf.keras.utils.set_random_seed(seed)
        numpys = np.random.rand()  # noqa: NPY002 (the global generator is the one seeded)
        ours = [float(draw(())) for draw in (tf.random.uniform, initializers.RandomNormal())]
        return np.array([random.random(), numpys, *ours])

    assert (run(1) == run(1)).all()
    assert (run(1) != run(2)).all()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: initializers.get("xavier"), "Unknown initializer 'xavier'.*glorot_uniform"),
        (lambda: initializers.Orthogonal()((3,)), "two axes"),
        (lambda: initializers.HeNormal()((3,), "int32"), "must be a float"),
        (lambda: initializers.VarianceScaling(mode="in"), "mode"),
        (lambda: tf.keras.utils.set_random_seed(0.5), "integer"),
    ],
)
def test_errors(action, message):
    with pytest.raises(ValueError, match=message):
        action()
