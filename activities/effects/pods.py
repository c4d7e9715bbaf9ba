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


async def guard_pods(turn: BatchContext) -> None:
    def guard(step: Guard) -> Awaitable[Expectation]:
        patch = {"metadata": {"labels": {keys.KEEP: "true"}}}
        return _pods(turn, step).merge(turn.ref, step.pod, patch, if_unchanged=True)

    await turn.each(await turn.planned(Guard), guard)


async def choose_pods(turn: BatchContext) -> None:
    def choose(step: MarkForRemoval) -> Awaitable[Expectation]:
        patch = {"metadata": {"annotations": {keys.DRAIN_STARTED: timestamp(datetime.now(UTC))}}}
        return _pods(turn, step).merge(turn.ref, step.pod, patch, if_unchanged=True)

    await turn.each(await turn.confirmed(MarkForRemoval), choose)


async def detach_pods(turn: BatchContext) -> None:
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
        return _pods(turn, step).merge(turn.ref, step.pod, patch)

    done = await turn.each(await turn.confirmed(Detach), detach)
    await turn.tell("Detached", "Busy but not ready, so taken from its ReplicaSet", _names(done))


async def release_pods(turn: BatchContext) -> None:
    patch = {
        "metadata": {
            "labels": {keys.KEEP: None},
            "annotations": {keys.DELETION_COST: _LOWEST_COST},
        }
    }
    done = await turn.each(
        await turn.confirmed(Release), lambda s: _pods(turn, s).merge(turn.ref, s.pod, patch)
    )
    forced = _names([step for step in done if step.forced])
    await turn.tell("DrainTimedOut", "Still busy at drain.timeout", forced, warning=True)


async def delete_pods(turn: BatchContext) -> None:
    done = await turn.each(
        await turn.confirmed(DeletePod), lambda s: _pods(turn, s).delete(turn.ref, s.pod)
    )
    await turn.tell("DeletedPods", "Deleted", _names([step for step in done if step.pod.alive]))
    forced = _names([step for step in done if step.forced])
    await turn.tell("DrainTimedOut", "Still busy at drain.timeout", forced, warning=True)


async def create_pods(turn: BatchContext) -> None:
    async def create(step: CreatePod) -> Expectation:
        body = one_shot_pod(turn.ref, step, secrets.token_hex(4))
        try:
            return await turn.world.cluster(step.cluster).pods.create(turn.ref, body)
        except KubeError as error:
            if error.status not in (400, 403, 422):
                raise
            # Without the name, each refusal reads the same, and so costs no write of the status.
            cause = re.sub(rf"{body['metadata']['generateName']}\w*", "…", str(error))
            raise PodsRefused(renumber_env_indexes(cause)) from None

    # Confirmed, or a pod whose creation has not reached the cache would be made twice.
    await turn.each(await turn.confirmed(CreatePod), create, first_alone=True)


async def forget_pods(turn: BatchContext) -> None:
    async def forget(step: RemovePodFinalizer) -> Expectation:
        others = [name for name in step.pod.one_shot.finalizers if name != keys.FINALIZER]
        return await _pods(turn, step).set_finalizers(turn.ref, step.pod, others)

    steps = await turn.planned(RemovePodFinalizer)
    if any(step.pod.alive and not step.pod.one_shot.unlabelled for step in steps):
        steps = [step for step in steps if step.pod.one_shot.unlabelled] + await turn.confirmed(
            RemovePodFinalizer
        )
    await turn.each(steps, forget)


async def protect_pods(turn: BatchContext) -> None:
    def protect(step: Protect) -> Awaitable[Expectation]:
        values = {key: keys.DO_NOT_DISTURB[key] if step.busy else None for key in step.annotations}
        values |= {keys.USED: "true"} if step.used else {}
        metadata = {"labels": {keys.BUSY: "true" if step.busy else None}, "annotations": values}
        return _pods(turn, step).merge(turn.ref, step.pod, {"metadata": metadata})

    await turn.each(await turn.planned(Protect), protect)


async def scale_deployments(turn: BatchContext) -> None:
    def scale(step: Scale) -> Awaitable[Expectation]:
        patch: list[Json] = [
            # Were this to land late, it could undo a later scaling.
            {"op": "test", "path": "/metadata/uid", "value": step.deployment.uid},
            {"op": "test", "path": "/metadata/generation", "value": step.deployment.generation},
            {"op": "add", "path": "/spec/replicas", "value": step.replicas},
            {"op": "add", "path": "/spec/paused", "value": step.paused},
        ]
        deployments = turn.world.cluster(step.cluster).collection_of(DEPLOYMENT)
        return deployments.patch(turn.ref, step.deployment, patch)

    steps = await turn.planned(Scale)
    if any(step.replicas < step.deployment.replicas for step in steps):
        steps = await turn.confirmed(Scale)
    resized = [
        f"{step.deployment.name} from {step.deployment.replicas} to {step.replicas}"
        for step in await turn.each(steps, scale)
        if step.replicas != step.deployment.replicas
    ]
    await turn.tell("Scaled", "Scaled", resized)


def _pods(turn: BatchContext, step: PodStep) -> Collection[Pod]:
    return turn.world.cluster(step.cluster).pods


def _names(steps: Sequence[PodStep]) -> list[str]:
    return [step.pod.name for step in steps]
