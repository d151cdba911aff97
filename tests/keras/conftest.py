import gc

import pytest

import cutape as tf


@pytest.fixture(autouse=True)
def _seeded_and_in_float32():
    tf.random.set_seed(0)
    yield
    tf.keras.mixed_precision.set_global_policy("float32")


@pytest.fixture
def _without_collector():
    gc.disable()
    yield
    gc.enable()
