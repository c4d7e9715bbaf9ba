"""When failed signals amount to an outage."""

import pytest

from poolkeeper.worker.signals.outage import Outage
from support.virtual_time import sleep_until, virtual_time  # noqa: F401


@pytest.mark.parametrize(
    ("signals", "asked_at", "is_confirmed"),
    [
        ({}, 0, False),
        ({0: "no answer"}, 5, False),
        ({0: "no answer", 2: "no answer"}, 5, False),
        ({0: "no answer", 3.1: "no answer"}, 5, True),
        ({0: "no answer", 3.1: "no answer"}, 3600, False),
        ({0: "no answer", 3600: "no answer"}, 3600, False),
        ({0: "no answer", 2: None, 4: "no answer"}, 4, False),
        ({0: "no answer", 3.1: "no answer", 4: None}, 4, False),
    ],
)
async def test_an_outage_is_recent_failures_with_no_success_between(
    signals, asked_at, is_confirmed
):
    outage = Outage()
    for moment, error in signals.items():
        await sleep_until(moment)
        outage.note_signal(error)
    await sleep_until(asked_at)
    assert outage.is_confirmed() is is_confirmed
