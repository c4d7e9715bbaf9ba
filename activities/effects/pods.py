"""Effects on pods and their Deployments. Each that can cost a pod is confirmed live first."""

import re
import secrets
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Collection, Expectation
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.errors import CallError
from poolkeeper.api import keys
from poolkeeper.api.kinds import DEPLOYMENT, Json
from poolkeeper.api.model import timestamp
from poolkeeper.plan.resources.pod_template import renumber_env_indexes
from poolkeeper.plan.resources.render import one_shot_pod
from poolkeeper.plan.steps import (
    CreatePod,
    DeletePod,
    Detach,
    Guard,
    MarkForRemoval,
    PodStep,
    Protect,
    Release,
    RemovePodFinalizer,
    Scale,
)
from poolkeeper.plan.view import Pod

_LOWEST_COST = str(-(2**31) + 1)


class PodsRefused(CallError):
    reason = "PodsRefused"


async def guard_pods(batch: BatchContext) -> None:
    def guard(step: Guard) -> Awaitable[Expectation]:
        patch = {"metadata": {"labels": {keys.KEEP: "true"}}}
        return _pods(batch, step).merge(batch.ref, step.pod, patch, if_unchanged=True)

    await batch.each(await batch.planned(Guard), guard)


async def choose_pods(batch: BatchContext) -> None:
    def choose(step: MarkForRemoval) -> Awaitable[Expectation]:
        patch = {"metadata": {"annotations": {keys.DRAIN_STARTED: timestamp(datetime.now(UTC))}}}
        return _pods(batch, step).merge(batch.ref, step.pod, patch, if_unchanged=True)

    await batch.each(await batch.confirmed(MarkForRemoval), choose)


async def detach_pods(batch: BatchContext) -> None:
    def detach(step: Detach) -> Awaitable[Expectation]:
        # With the Deployment for its controller, it is still collected with it, and
        # `kubectl drain` and disruption budgets do not take it for a bare pod.
        owner = {
            "apiVersion": DEPLOYMENT.api_version,
            "kind": DEPLOYMENT.name,
            "name": step.deployment.name,
            "uid": step.deployment.uid,
            "controller": True,
        }
        patch = {"metadata": {"labels": {keys.ATTACHED: "false"}, "ownerReferences": [owner]}}
        return _pods(batch, step).merge(batch.ref, step.pod, patch)

    done = await batch.each(await batch.confirmed(Detach), detach)
    await batch.record_event(
        "Detached", "Busy but not ready, so taken from its ReplicaSet", _names(done)
    )


async def release_pods(batch: BatchContext) -> None:
    patch = {
        "metadata": {
            "labels": {keys.KEEP: None},
            "annotations": {keys.DELETION_COST: _LOWEST_COST},
        }
    }
    done = await batch.each(
        await batch.confirmed(Release), lambda s: _pods(batch, s).merge(batch.ref, s.pod, patch)
    )
    forced = _names([step for step in done if step.forced])
    await batch.record_event("DrainTimedOut", "Still busy at drain.timeout", forced, warning=True)


async def delete_pods(batch: BatchContext) -> None:
    done = await batch.each(
        await batch.confirmed(DeletePod), lambda s: _pods(batch, s).delete(batch.ref, s.pod)
    )
    await batch.record_event(
        "DeletedPods", "Deleted", _names([step for step in done if step.pod.alive])
    )
    forced = _names([step for step in done if step.forced])
    await batch.record_event("DrainTimedOut", "Still busy at drain.timeout", forced, warning=True)


async def create_pods(batch: BatchContext) -> None:
    async def create(step: CreatePod) -> Expectation:
        body = one_shot_pod(batch.ref, step, secrets.token_hex(4))
        try:
            return await batch.cache.cluster(step.cluster).pods.create(batch.ref, body)
        except KubeError as error:
            if error.status not in (400, 403, 422):
                raise
            # Without the name, each refusal reads the same, and so costs no write of the status.
            cause = re.sub(rf"{body['metadata']['generateName']}\w*", "…", str(error))
            raise PodsRefused(renumber_env_indexes(cause)) from None

    # Confirmed, or a pod whose creation has not reached the cache would be made twice.
    await batch.each(await batch.confirmed(CreatePod), create, first_alone=True)


async def forget_pods(batch: BatchContext) -> None:
    async def forget(step: RemovePodFinalizer) -> Expectation:
        others = [name for name in step.pod.one_shot.finalizers if name != keys.FINALIZER]
        return await _pods(batch, step).set_finalizers(batch.ref, step.pod, others)

    steps = await batch.planned(RemovePodFinalizer)
    if any(step.pod.alive and not step.pod.one_shot.unlabelled for step in steps):
        steps = [step for step in steps if step.pod.one_shot.unlabelled] + await batch.confirmed(
            RemovePodFinalizer
        )
    await batch.each(steps, forget)


async def protect_pods(batch: BatchContext) -> None:
    def protect(step: Protect) -> Awaitable[Expectation]:
        values = {key: keys.DO_NOT_DISTURB[key] if step.busy else None for key in step.annotations}
        values |= {keys.USED: "true"} if step.used else {}
        metadata = {"labels": {keys.BUSY: "true" if step.busy else None}, "annotations": values}
        return _pods(batch, step).merge(batch.ref, step.pod, {"metadata": metadata})

    await batch.each(await batch.planned(Protect), protect)


async def scale_deployments(batch: BatchContext) -> None:
    def scale(step: Scale) -> Awaitable[Expectation]:
        patch: list[Json] = [
            # Were this to land late, it could undo a later scaling.
            {"op": "test", "path": "/metadata/uid", "value": step.deployment.uid},
            {"op": "test", "path": "/metadata/generation", "value": step.deployment.generation},
            {"op": "add", "path": "/spec/replicas", "value": step.replicas},
            {"op": "add", "path": "/spec/paused", "value": step.paused},
        ]
        deployments = batch.cache.cluster(step.cluster).collection_of(DEPLOYMENT)
        return deployments.patch(batch.ref, step.deployment, patch)

    steps = await batch.planned(Scale)
    if any(step.replicas < step.deployment.replicas for step in steps):
        steps = await batch.confirmed(Scale)
    resized = [
        f"{step.deployment.name} from {step.deployment.replicas} to {step.replicas}"
        for step in await batch.each(steps, scale)
        if step.replicas != step.deployment.replicas
    ]
    await batch.record_event("Scaled", "Scaled", resized)


def _pods(batch: BatchContext, step: PodStep) -> Collection[Pod]:
    return batch.cache.cluster(step.cluster).pods


def _names(steps: Sequence[PodStep]) -> list[str]:
    return [step.pod.name for step in steps]
