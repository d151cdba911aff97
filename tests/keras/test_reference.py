"""Each scenario gives what Keras 3.16 gave on TensorFlow 2.22."""

import json

import numpy as np
import pytest

import cutape as tf
from tests.keras.scenarios import REFERENCE, SCENARIOS, describe

EXPECTED = json.loads(REFERENCE.read_text())
TOLERANCE = {"mixed_float16": 2e-2, "mixed_bfloat16": 1e-1}


@pytest.mark.parametrize("name", SCENARIOS)
def test_matches_keras(name):
    got, want = describe(SCENARIOS[name](tf)), EXPECTED[name]
    assert len(got) == len(want)
    tolerance = TOLERANCE.get(name, 1e-4)
    for ours, theirs in zip(got, want, strict=True):
        if not isinstance(theirs, list):
            assert ours == theirs
            continue
        assert ours[:2] == theirs[:2]
        # A gradient that is zero but for rounding has no scale of its own.
        scale = np.abs(theirs[2]).max(initial=0.1)
        np.testing.assert_allclose(ours[2], theirs[2], rtol=0, atol=tolerance * scale)
