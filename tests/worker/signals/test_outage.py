"""When failed signals amount to an outage."""

from types import SimpleNamespace

import pytest

from poolkeeper.worker.signals import outage


@pytest.mark.parametrize(
    ("signals", "asked_at", "is_lasting"),
    [
        ({}, 0, False),
        ({0: "no answer"}, 5, False),
        ({0: "no answer", 2: "no answer"}, 5, False),
        ({0: "no answer", 3: "no answer"}, 5, True),
        ({0: "no answer", 3: "no answer"}, 3600, False),
        ({0: "no answer", 3600: "no answer"}, 3600, False),
        ({0: "no answer", 2: None, 4: "no answer"}, 4, False),
        ({0: "no answer", 3: "no answer", 4: None}, 4, False),
    ],
)
def test_only_recent_failures_with_no_success_between_do(
    monkeypatch, signals, asked_at, is_lasting
):
    clock, found = SimpleNamespace(), outage.Outage()
    monkeypatch.setattr(outage, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for clock.now, error in signals.items():
        found.note_signal(error)
    clock.now = asked_at
    assert found.is_lasting() is is_lasting
