import pytest

from tests.support import count, device_events

digits = pytest.importorskip("examples.digits")


def test_the_demo_reaches_its_accuracy(capsys):
    assert digits.train(epochs=10) >= 0.95
    assert "PU:0" in capsys.readouterr().out


@pytest.mark.simulated
def test_the_demo_downloads_only_what_it_shows():
    with device_events() as events:
        digits.train(epochs=2)
    assert count(events, "graph") == 2 * 23
    assert count(events, "download") == 2 + 2 + 1  # two layers' seeds, two losses, the accuracy
