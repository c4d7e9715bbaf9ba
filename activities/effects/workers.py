"""Effects on workers' records: register, drain, report as lost and deregister."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.registry import CachedRegistry
from poolkeeper.activities.effects.pool import is_unchanged
from poolkeeper.plan.fast_path import fast_path, idle_and_gone
from poolkeeper.plan.registration.records import reconcile_record
from poolkeeper.plan.steps import Deregister, Drain, ExpireLeases, RecordStep, Register, ReportLost


async def register_workers(batch: BatchContext) -> None:
    def register(step: Register) -> Awaitable[Expectation]:
        registry = batch.cache.registry(batch.ref, batch.pool.registry_name if batch.pool else "")
        return registry.register(batch.ref, step.worker, step.info, step.existing)

    done = await batch.each(await batch.planned(Register), register)
    new = [step.info.pod_name for step in done if step.existing is None]
    await batch.record_event("Registered", "Registered", new)


async def drain_workers(batch: BatchContext) -> None:
    done = await _drain_terminating_pods(batch)
    await batch.await_expectations()
    # If left to the next batch, the others would never be drained while pods keep terminating.
    taken = {step.key for step in fast_path(batch.view, datetime.now(UTC)).steps}
    others = [step for step in await _drains(batch) if step.key not in taken]
    done += await batch.each(others, _drain(batch))
    await batch.record_event("Draining", "Draining", pod_names(done))


async def drain_by_fast_path(batch: BatchContext) -> None:
    done = await _drain_terminating_pods(batch)
    await batch.record_event("Draining", "Draining", pod_names(done))


async def drain_until(batch: BatchContext, deadline: float) -> None:
    """As `drain_by_fast_path`, but give up on the writes that are unanswered at the deadline."""

    async def drain(step: Drain) -> Expectation | None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                return await _drain(batch)(step)
        return None

    done = await batch.each(fast_path(batch.view, datetime.now(UTC)).of(Drain), drain)
    await batch.record_event("Draining", "Draining", pod_names(done))
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await batch.await_expectations()


async def _drain_terminating_pods(batch: BatchContext) -> list[Drain]:
    """A pod that is terminating stays so, and even a stale cache is right."""
    return await batch.each(fast_path(batch.view, datetime.now(UTC)).of(Drain), _drain(batch))


async def _drains(batch: BatchContext) -> list[Drain]:
    steps = await batch.planned(Drain)
    pool, clusters = batch.pool, batch.view.clusters
    if pool is None or any(clusters[step.record.info.cluster].unsynced for step in steps):
        return await batch.confirmed(Drain)
    if pool.deleted_at and not await is_unchanged(batch, pool):
        return []  # These may be the workers of a new pool of that name.
    return steps


async def drain_terminating_workers(batch: BatchContext) -> None:
    """Drain the workers whose process is ending or has ended, and do nothing else."""
    steps = [s for s in await batch.planned(RecordStep) if not s.record.state.out_of_service]
    terminating: list[RecordStep] = [s for s in steps if isinstance(s, Drain) and s.dying]
    ended = [s for s in steps if isinstance(s, ReportLost) or _is_confirmed_by_pod(s)]
    done = await batch.each(terminating, _drain(batch))
    done += await batch.each(ended, _if_still_planned(batch, _drain(batch)))
    await batch.record_event("Draining", "Draining", pod_names(done))


def _drain(batch: BatchContext) -> Callable[[RecordStep], Awaitable[Expectation]]:
    return lambda step: _registry(batch, step).drain(batch.ref, step.record)


async def report_lost_workers(batch: BatchContext) -> None:
    def report(step: RecordStep) -> Awaitable[Expectation]:
        return _registry(batch, step).report_lost(batch.ref, step.record, datetime.now(UTC))

    def expire(step: RecordStep) -> Awaitable[Expectation | None]:
        return _registry(batch, step).expire_leases(batch.ref, step.record)

    if expired := await batch.each(await batch.planned(ExpireLeases), expire):
        await batch.warn("ClaimsLost", "A lease has expired on", pod_names(expired))
        await batch.await_expectations()
    done = await batch.each(await batch.planned(ReportLost), _if_still_planned(batch, report))
    ended = [step for step in done if not step.record.has_only_expired_claims]
    await batch.warn("ClaimsLost", "Ended with claims open", pod_names(ended))


async def deregister_workers(batch: BatchContext) -> None:
    steps, deregister = await batch.planned(Deregister), _deregister(batch)
    if all(step.confirmed_by_pod for step in steps):
        done = await batch.each(steps, _if_still_planned(batch, deregister))
    else:
        # A record that is newer than the live listing of pods would seem to have no pod.
        older = {step.record.name for step in steps}
        confirmed = [s for s in await batch.confirmed(Deregister) if s.record.name in older]
        done = await batch.each(confirmed, deregister)
    await batch.record_event("Deregistered", "Deregistered", pod_names(done))
    with_claims = [s for s in done if s.record.registry and s.record.busy and s.record.info.cluster]
    unreported = [step for step in with_claims if step.record.lost_at is None]
    await batch.warn("ClaimsLost", "Ended with claims open", pod_names(unreported))


async def deregister_by_fast_path(batch: BatchContext) -> None:
    steps = idle_and_gone(batch.view, datetime.now(UTC))
    done = await batch.each(steps, _if_still_planned(batch, _deregister(batch)))
    await batch.record_event("Deregistered", "Deregistered", pod_names(done))


def _deregister(batch: BatchContext) -> Callable[[RecordStep], Awaitable[Expectation]]:
    return lambda step: _registry(batch, step).deregister(batch.ref, step.record)


def _registry(batch: BatchContext, step: RecordStep) -> CachedRegistry:
    return batch.cache.registry(batch.ref, step.record.registry)


def _is_confirmed_by_pod(step: RecordStep) -> bool:
    return isinstance(step, Deregister) and step.confirmed_by_pod


def _if_still_planned(
    batch: BatchContext, effect: Callable[[RecordStep], Awaitable[Expectation]]
) -> Callable[[RecordStep], Awaitable[Expectation | None]]:
    """Decide each step again from its live pod, which is cheaper than listing a large pool."""

    async def checked(step: RecordStep) -> Expectation | None:
        info = step.record.info
        pod = None
        if not batch.view.clusters[info.cluster].abandoned:
            pod = await batch.pods(info.cluster).live_one(batch.ref, info.pod_name)
        if pod is not None and pod.uid != step.record.name:
            pod = None
        decision = reconcile_record(pod, step.record, datetime.now(UTC))
        return await effect(step) if decision == step else None

    return checked


def pod_names(steps: Sequence[RecordStep]) -> list[str]:
    return [step.record.info.pod_name for step in steps]
