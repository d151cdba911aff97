"""The public names: TensorFlow's are all here, and the reference describes them as they are."""

import operator
from pathlib import Path

import pytest

import cutape as tf
from tools import api_reference

pytestmark = pytest.mark.host

NOT_PROMISED = {"# Several GPUs"}


def promised_names():
    sections = (Path(__file__).parent / "conformance" / "api.txt").read_text().split("\n\n")
    kept = [lines for lines in map(str.splitlines, sections) if lines[0] not in NOT_PROMISED]
    return [line for lines in kept for line in lines if not line.startswith("#")]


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
