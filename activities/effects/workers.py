"""Effects on the registry."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.registry import RunnerRoster
from poolkeeper.activities.effects.pool import is_as_seen
from poolkeeper.activities.registries.backend import RegistryError
from poolkeeper.activities.registries.registry import Registry
from poolkeeper.plan.registration.records import Terms, judge
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Deregister, Drain, RecordStep, Register, ReportLost


async def register_workers(turn: BatchContext) -> None:
    def register(step: Register) -> Awaitable[Expectation]:
        registry = _of_claims(turn, turn.pool.registry_name if turn.pool else "")
        return registry.register(turn.ref, step.worker, step.info, step.existing)

    done = await turn.each(await turn.planned(Register), register)
    new = [step.info.pod_name for step in done if step.existing is None]
    await turn.tell("Registered", "Registered", new)


async def drain_workers(turn: BatchContext) -> None:
    # A pod that is terminating or chosen stays so, and then even a stale cache is right.
    dying = turn.urgent(Drain)
    done = await turn.each(dying, _retire(turn))
    await turn.await_expectations()
    # Left to the next batch, the others would never be drained while pods keep dying.
    taken = {step.key for step in dying}
    done += await turn.each([s for s in await _drains(turn) if s.key not in taken], _retire(turn))
    await turn.tell("Draining", "Draining", _pods(done))


async def _drains(turn: BatchContext) -> list[Drain]:
    steps = await turn.planned(Drain)
    pool, clusters = turn.pool, turn.view.clusters
    if pool is None or any(clusters[step.record.info.cluster].unsynced for step in steps):
        return await turn.confirmed(Drain)
    if pool.deleted_at and not await is_as_seen(turn, pool):
        return []  # These may be the workers of a new pool of that name.
    return steps


async def drain_the_dying(turn: BatchContext) -> None:
    """Only take workers out of service, and only those whose process is ending or has ended."""
    steps = [step for step in await turn.planned(RecordStep) if not step.record.state.retired]
    dying: list[RecordStep] = [s for s in steps if isinstance(s, Drain) and s.dying]
    dead = [s for s in steps if isinstance(s, ReportLost) or _is_by_its_pod(s)]
    done = await turn.each(dying, _retire(turn))
    done += await turn.each(dead, _if_still_called_for(turn, _retire(turn)))
    await turn.tell("Draining", "Draining", _pods(done))


def _retire(turn: BatchContext) -> Callable[[RecordStep], Awaitable[Expectation]]:
    return lambda step: turn.world.registry(turn.ref, step.record.registry).retire(
        turn.ref, step.record
    )


async def report_lost_workers(turn: BatchContext) -> None:
    def report(step: RecordStep) -> Awaitable[Expectation]:
        return _of_claims(turn, step.record.registry).report_lost(
            turn.ref, step.record, datetime.now(UTC)
        )

    done = await turn.each(await turn.planned(ReportLost), _if_still_called_for(turn, report))
    await turn.tell("ClaimsLost", "Ended with claims open", _pods(done), warning=True)


async def deregister_workers(turn: BatchContext) -> None:
    def deregister(step: RecordStep) -> Awaitable[Expectation]:
        return turn.world.registry(turn.ref, step.record.registry).deregister(turn.ref, step.record)

    steps = await turn.planned(Deregister)
    if all(step.confirmed_by_pod for step in steps):
        done = await turn.each(steps, _if_still_called_for(turn, deregister))
    else:
        # A record that is newer than the live listing of pods would look as if it had none.
        older = {step.record.name for step in steps}
        confirmed = [s for s in await turn.confirmed(Deregister) if s.record.name in older]
        done = await turn.each(confirmed, deregister)
    await turn.tell("Deregistered", "Deregistered", _pods(done))
    handed_back = [s for s in done if s.record.registry and s.record.busy and s.record.info.cluster]
    unreported = [step for step in handed_back if step.record.lost_at is None]
    await turn.tell("ClaimsLost", "Ended with claims open", _pods(unreported), warning=True)


def _of_claims(turn: BatchContext, name: str) -> Registry:
    registry = turn.world.registry(turn.ref, name)
    if isinstance(registry, RunnerRoster):
        raise RegistryError("Overtaken", f"WorkerRegistry {name} has changed")
    return registry


def _is_by_its_pod(step: RecordStep) -> bool:
    return isinstance(step, Deregister) and step.confirmed_by_pod


def _if_still_called_for(
    turn: BatchContext, effect: Callable[[RecordStep], Awaitable[Expectation]]
) -> Callable[[RecordStep], Awaitable[Expectation | None]]:
    """Judge the record again by its live pod. One read each spares listing a large pool."""

    async def checked(step: RecordStep) -> Expectation | None:
        listing = step.record.info
        pod = None
        if not turn.view.clusters[listing.cluster].abandoned:
            pods = turn.world.cluster(listing.cluster).pods
            pod = await pods.live_one(turn.ref, listing.pod_name)
        if pod is not None and pod.uid != step.record.name:
            pod = None
        verdict = judge(Plan(datetime.now(UTC)), pod, step.record, Terms())
        return await effect(step) if verdict == step else None

    return checked


def _pods(steps: Sequence[RecordStep]) -> list[str]:
    return [step.record.info.pod_name for step in steps]
