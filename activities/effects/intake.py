"""Telling draining workers to take no new job."""

from collections.abc import Sequence

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.busy.cache import Target
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import StoppableProcesses
from poolkeeper.api import keys
from poolkeeper.plan.busy.reports import SourceKind
from poolkeeper.plan.steps import StopIntake


async def stop_intake(batch: BatchContext) -> None:
    # A pod that is marked for removal stays so, and even a stale cache is right.
    steps = await batch.planned(StopIntake)
    by_call = [step for step in steps if step.through is SourceKind.PROBE]
    done = await batch.each(by_call, lambda step: _call_endpoint(batch, step))
    done += await _tell_system(batch, [step for step in steps if step not in by_call])
    await batch.record_event("Draining", "Draining", sorted({step.pod.name for step in done}))


async def _call_endpoint(batch: BatchContext, step: StopIntake) -> Expectation | None:
    # In a stale cache, the pod's address may have passed to another pod.
    pod = await batch.pods(step.cluster).live_one(batch.ref, step.pod.name)
    endpoint = batch.pool.spec.drain.stop_intake if batch.pool else None
    if endpoint is None or pod is None or pod.uid != step.pod.uid:
        return None
    if not (pod.alive and pod.started_at):
        return None
    try:
        await batch.cache.busy.call_pod("POST", Target(batch.view, step.cluster, pod), endpoint)
    except ExternalError as error:
        raise ExternalError("StopIntakeFailing", f"pod {pod.name}: {error}") from None
    return await batch.patch_pod(step, annotations={keys.INTAKE_STOPPED: str(pod.all_exits)})


async def _tell_system(batch: BatchContext, steps: Sequence[StopIntake]) -> Sequence[StopIntake]:
    if steps:
        busy, targets = batch.cache.busy, [Target(batch.view, s.cluster, s.pod) for s in steps]
        client = await busy.sources.of(batch.view)
        assert isinstance(client, StoppableProcesses)
        await client.stop_intake([busy.host(target) for target in targets])
        batch.done += len(steps)
        await busy.ask(SourceKind.REGISTRY, targets)  # No watch would show the change.
    return steps
