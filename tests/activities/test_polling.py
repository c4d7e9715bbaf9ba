"""The loop behind every periodic task."""

import asyncio

from poolkeeper.activities.polling import poll
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


async def call_times(results=(), *, until, nudges=(), **options):
    """Poll a call that returns or raises each of the results, and then returns None."""
    times, results, nudge = [], iter(results), asyncio.Event()

    async def call():
        times.append(seconds())
        if isinstance(result := next(results, None), Exception):
            raise result
        return result

    task = asyncio.create_task(poll("The probe", call, nudge=nudge, **options))
    for moment in nudges:
        await sleep_until(moment)
        nudge.set()
    await sleep_until(until)
    assert task.cancel()
    return times


async def test_the_call_is_made_at_once_and_then_after_each_interval():
    assert await call_times(interval=10, until=25) == [0, 10, 20]


async def test_the_first_call_can_wait_for_the_interval():
    assert await call_times(interval=10, wait_first=True, until=25) == [10, 20]


async def test_a_call_can_choose_the_next_delay():
    assert await call_times([1, 0, 30], interval=10, until=45) == [0, 1, 1, 31, 41]


async def test_a_nudge_ends_the_wait():
    assert await call_times(interval=10, nudges=[3], until=15) == [0, 3, 13]


async def test_without_an_interval_only_a_nudge_repeats_the_call():
    assert await call_times(nudges=[50], until=1000) == [0, 50]


async def test_a_nudge_during_a_call_is_not_lost():
    nudge, times = asyncio.Event(), []

    async def call():
        times.append(seconds())
        await asyncio.sleep(5)

    task = asyncio.create_task(poll("The probe", call, nudge=nudge))
    await sleep_until(1)
    nudge.set()
    await sleep_until(100)
    assert task.cancel() and times == [0, 5]


async def test_exceptions_are_logged_and_back_off_until_a_call_succeeds(caplog):
    results = [*[KeyError()] * 7, 9, KeyError()]
    assert await call_times(results, until=200) == [0, 1, 3, 7, 15, 31, 61, 91, 100, 101]
    assert caplog.text.count("The probe failed unexpectedly") == 8


async def test_an_exception_never_shortens_the_interval():
    assert await call_times([KeyError()], interval=10, until=15) == [0, 10]
