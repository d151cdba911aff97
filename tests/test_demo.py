import numpy as np
import pytest

from tests.support import count, device_events

digits = pytest.importorskip("examples.digits")


def test_the_demo_reaches_its_accuracy(capsys):
    assert digits.train(epochs=10) >= 0.95
    assert "PU:0" in capsys.readouterr().out


@pytest.mark.simulated
def test_the_demo_downloads_only_what_it_shows():
    def work(epochs):
        with device_events() as events:
            digits.train(epochs)
        return np.array([count(events, kind) for kind in ("graph", "download")])

    work(1)
    assert (work(3) - work(1)).tolist() == [2 * 23, 2]  # a step is a graph; an epoch shows a loss
