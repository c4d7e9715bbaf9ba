"""The `RecordRegistry` and `BusySource` contracts, on Redis and over HTTP."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from poolkeeper.activities.errors import CONFLICT
from poolkeeper.activities.registries import redis_server
from poolkeeper.activities.registries.http import connection as http_connection
from poolkeeper.api.worker import WorkerState
from support.backends import CREW, connected, drain, fails, listing
from support.external.registries import ClaimRefused
from support.proxy.tcp import HTTP_FAULTS

NOW = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)


async def current(store, worker="w"):
    """A poll and a live read must agree."""
    polled, live = (
        (await store.list_records())["crew"][worker],
        (await store.list_records("crew"))["crew"][worker],
    )
    assert (polled, polled.resource_version) == (live, live.resource_version)
    return live


async def test_a_worker_is_registered_claimed_released_drained_and_removed(external, store):
    assert await store.list_records() == await store.list_records("crew") == {}
    record = await store.register(CREW, "w", listing(capacity=2), None)
    assert (record.name, record.uid, record.registry) == ("w", "w", "store")
    assert record.info == listing(capacity=2) and not record.busy
    assert await current(store) == record

    before = datetime.now(UTC).replace(microsecond=0)
    await external.claim(CREW, "w", "first")
    claimed = await current(store)
    assert claimed.busy and claimed.claims_are_dated and not claimed.used
    assert (
        before <= claimed.claimed_no_later_than <= datetime.now(UTC)
        and not claimed.claimed_no_later_than.microsecond
    )
    await external.claim(CREW, "w", "second")
    with pytest.raises(ClaimRefused):
        await external.claim(CREW, "w", "one too many")
    await external.release(CREW, "w", "second")

    retired = await drain(store, CREW, record)
    assert (
        retired.state is WorkerState.DRAINING
        and retired.claimed_no_later_than == claimed.claimed_no_later_than
    )
    with pytest.raises(ClaimRefused):
        await external.claim(CREW, "w", "late")
    await external.release(CREW, "w", "first")
    idle = await current(store)
    assert not idle.busy and idle.claimed_no_later_than is None
    assert len({r.resource_version for r in (record, claimed, retired, idle)}) == 4

    await store.deregister(CREW, idle)
    await store.deregister(CREW, idle)
    assert await store.list_records() == {}
    assert await external.lost(CREW) == await external.leftovers(CREW) == []


async def test_a_correction_keeps_claims_and_a_late_write_revives_nothing(external, store):
    first = await store.register(CREW, "w", listing(capacity=3), None)
    await external.claim(CREW, "w", "job")
    unready = listing(state=WorkerState.UNREADY, address="127.0.0.3")
    corrected = await store.register(CREW, "w", unready, first)
    assert corrected.info == unready and corrected.busy
    with pytest.raises(ClaimRefused):
        await external.claim(CREW, "w", "another")
    assert await store.register(CREW, "w", listing(), None) == corrected

    await drain(store, CREW, first)
    assert (await store.register(CREW, "w", listing(), first)).state is WorkerState.DRAINING

    await store.deregister(CREW, await current(store))
    await fails(store.register(CREW, "w", listing(), first), CONFLICT)
    await fails(drain(store, CREW, first), CONFLICT)
    await fails(store.report_lost(CREW, first, NOW), CONFLICT)
    assert await store.list_records() == {}


async def test_a_write_planned_before_a_claim_is_a_conflict_after_it(external, store):
    idle = await store.register(CREW, "w", listing(), None)
    await external.claim(CREW, "w", "job")
    await fails(store.register(CREW, "w", listing(exits=1), idle), CONFLICT)
    await fails(store.report_lost(CREW, idle, NOW), CONFLICT)
    await fails(store.deregister(CREW, idle), CONFLICT)

    busy = await current(store)
    assert busy.info == listing() and busy.busy
    for _ in range(2):
        assert (await store.register(CREW, "w", listing(exits=1), busy)).info.exits == 1
    await fails(store.register(CREW, "w", listing(exits=0), idle), CONFLICT)


async def test_lost_claims_are_reported_once_with_the_deregistration(external, store):
    await store.register(CREW, "w", listing(), None)
    jobs = ['a "job"/with\\signs\n', "ünïcode", "7"]
    for job in jobs:
        await external.claim(CREW, "w", job)
    busy = await current(store)

    lost = await store.report_lost(CREW, busy, NOW)
    assert (lost.state, lost.lost_at, lost.busy) == (WorkerState.LOST, NOW, True)
    assert await store.report_lost(CREW, busy, NOW) == await drain(store, CREW, busy) == lost
    assert await external.lost(CREW) == []

    await store.deregister(CREW, lost)
    await store.deregister(CREW, lost)
    assert sorted(await external.lost(CREW)) == sorted(("w", job) for job in jobs)


async def test_a_one_shot_worker_takes_one_claim_ever(external, store):
    fresh = listing(capacity=1, one_shot=True)
    record = await store.register(CREW, "w", fresh, None)
    assert not record.used

    claims = (external.claim(CREW, "w", f"job-{n}") for n in range(20))
    winner = (outcomes := await asyncio.gather(*claims, return_exceptions=True)).index(None)
    assert outcomes.count(None) == 1
    await external.release(CREW, "w", f"job-{winner}")

    for used in (await current(store), await store.register(CREW, "w", fresh, record)):
        assert (used.used, used.busy, used.info.capacity) == (True, False, 0)
    with pytest.raises(ClaimRefused):
        await external.claim(CREW, "w", f"job-{winner}")


@pytest.mark.parametrize("other", ["installation", "namespace"])
async def test_pools_that_share_a_registry_neither_see_nor_touch_each_other(external, store, other):
    theirs = replace(CREW, **{other: "other"})
    ours = await store.register(CREW, "w", listing(), None)
    await store.register(replace(CREW, name="crew-2"), "x", listing(), None)

    async with connected(external.spec, external.secret, theirs) as neighbour:
        assert await neighbour.list_records() == {}
        await fails(drain(neighbour, theirs, ours), CONFLICT)
        await neighbour.deregister(theirs, ours)
        await neighbour.register(theirs, "y", listing(), None)

    assert {pool: set(found) for pool, found in (await store.list_records()).items()} == {
        "crew": {"w"},
        "crew-2": {"x"},
    }
    assert await store.list_records("crew") == {"crew": {"w": ours}}


@pytest.mark.parametrize("fault", HTTP_FAULTS)
async def test_every_call_to_a_failing_registry_fails_with_the_reason(
    external, store, fault, monkeypatch
):
    record = await store.register(CREW, "w", listing(), None)
    answer, reason = external.faults[fault]
    failing = external.proxy.fail(answer)
    with monkeypatch.context() as impatient:
        if fault == "slow":
            impatient.setattr(redis_server, "TIMEOUT", 0.1)
            impatient.setattr(http_connection, "TIMEOUT", 0.1)
        calls = [
            store.list_records(),
            store.list_records("crew"),
            store.register(CREW, "new", listing(), None),
            drain(store, CREW, record),
            store.report_lost(CREW, record, NOW),
            store.deregister(CREW, record),
        ]
        messages = await asyncio.gather(*(fails(call, reason) for call in calls))
        assert await fails(store.list_records(), reason) == messages[0]

    failing.lift()
    assert await store.list_records() == {"crew": {"w": record}}


async def test_a_wrong_or_missing_credential_is_refused(external):
    for secret in ({}, dict.fromkeys(external.secret, "canary-wrong")):
        async with connected(external.spec, secret) as store:
            await fails(store.list_records(), "CredentialsRefused")


async def test_a_credential_may_end_in_the_newline_that_echo_adds(external):
    async with connected(
        external.spec, {key: f"{v}\n" for key, v in external.secret.items()}
    ) as store:
        assert await store.list_records() == {}


async def test_a_read_stops_at_whatever_moment_it_is_cancelled(store):
    """A poller that missed its cancellation would outlive its registry, and hold up a shutdown."""
    await store.register(CREW, "a", listing(), None)
    for turns in range(50):
        assert set((await store.list_records())["crew"]) == {"a"}
        reading = asyncio.create_task(store.list_records("crew"))
        for _ in range(turns):
            await asyncio.sleep(0)
        asked = reading.cancel()
        await asyncio.wait([reading])
        assert reading.cancelled() == asked, f"after {turns} turns of the loop"
