"""The public names: TensorFlow's are all here, and the reference describes them as they are."""

import operator
from pathlib import Path

import pytest

import cutape as tf
from tools import api_reference

pytestmark = pytest.mark.host


def promised_names():
    lines = (Path(__file__).parent / "conformance" / "api.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def resolves(name):
    try:
        operator.attrgetter(name)(tf)
    except AttributeError:
        return False
    return True


def test_every_promised_name_resolves():
    names = promised_names()
    assert {"GradientTape", "errors.InvalidArgumentError"} <= set(names)
    assert [name for name in names if not resolves(name)] == []


def test_the_reference_is_current():
    written = api_reference.PAGE.read_text("utf-8").splitlines()
    assert written == api_reference.render().splitlines(), "Run: python -m tools.api_reference"
