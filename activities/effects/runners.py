"""Effects on GitHub's runners, and on what their pods record of them."""

from collections.abc import Awaitable
from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.registry import RegistryCache
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.registries.seams import BusyState
from poolkeeper.api import keys
from poolkeeper.api.kinds import POD, SECRET
from poolkeeper.api.model import timestamp
from poolkeeper.plan.resources.render import JIT_CONFIG
from poolkeeper.plan.steps import DeleteRunner, PodStep, RecordOffline, RegisterRunner
from poolkeeper.plan.view import Pod, RunnerDeletion


async def enrol_runners(batch: BatchContext) -> None:
    async def register(step: RegisterRunner) -> Expectation | None:
        cluster = batch.cache.cluster(step.cluster)
        # Enrolling replaces any runner of that name, so the pod must really not have started.
        pod = await cluster.pods.live_one(batch.ref, step.pod.name)
        if (
            pod is None
            or pod.uid != step.pod.uid
            or not (pod.alive and pod.one_shot.credential_secret)
        ):
            return None
        record, credential = await _registry(batch).register_runner(
            batch.ref, pod.uid, step.labels, step.group
        )
        if not await _store_credential(batch, cluster, pod, credential):
            return await _annotate(batch, step, keys.DRAIN_STARTED, timestamp(datetime.now(UTC)))
        patch = {
            "metadata": {"uid": pod.uid, "annotations": {keys.RUNNER: f"{pod.uid}/{record.uid}"}},
            "spec": {"schedulingGates": [{"name": keys.CREDENTIAL_GATE, "$patch": "delete"}]},
        }
        written = await cluster.client.patch(
            POD, batch.ref.namespace, pod.name, patch, strategic=True
        )
        return cluster.pods.expectation_of(written)

    done = await batch.each(await batch.planned(RegisterRunner), register, first_alone=True)
    await batch.record_event("Registered", "Registered", [step.pod.name for step in done])


async def unregister_runners(batch: BatchContext, *, only_terminating: bool = False) -> None:
    async def unregister(step: DeleteRunner) -> Expectation | None:
        pod = step.pod
        result = await _registry(batch).stop_intake(batch.ref, pod.uid, pod.one_shot.runner_id)
        if result.state is BusyState.BUSY and pod.alive:
            return None
        return await _annotate(batch, step, keys.UNREGISTERED, RunnerDeletion[result.state.name])

    # A pod that has ended or was chosen stays so, and then even a stale cache is right.
    steps = [
        step
        for step in await batch.planned(DeleteRunner)
        if not (only_terminating and step.pod.alive)
    ]
    done = await batch.each(steps, unregister)
    await batch.record_event(
        "Draining", "Unregistering", [step.pod.name for step in done if step.pod.alive]
    )


async def note_runners(batch: BatchContext) -> None:
    def note(step: RecordOffline) -> Awaitable[Expectation]:
        since = timestamp(datetime.now(UTC)) if step.offline else None
        return _annotate(batch, step, keys.OFFLINE_SINCE, since)

    done = await batch.each(await batch.planned(RecordOffline), note)
    offline = [step.pod.name for step in done if step.offline]
    what = f"Running, but offline at {batch.system_title}"
    await batch.record_event("RunnerOffline", what, offline, warning=True)


async def _store_credential(
    batch: BatchContext, cluster: Cluster, pod: Pod, credential: str
) -> bool:
    """False if the Secret exists. What it holds is then dead or another pod's, and so is no use."""
    owner = {"apiVersion": POD.api_version, "kind": POD.name, "name": pod.name, "uid": pod.uid}
    labels = batch.ref.labels(pod.version)
    body = {
        "metadata": {
            "name": pod.one_shot.credential_secret,
            "labels": labels,
            "ownerReferences": [owner],
        },
        "immutable": True,
        "stringData": {JIT_CONFIG: credential},
    }
    try:
        await cluster.client.create(SECRET, batch.ref.namespace, body)
    except KubeError as error:
        if error.status == 409:
            return False
        cause = str(error).replace(credential, "…").replace(pod.one_shot.credential_secret, "…")
        raise KubeError(error.status, f"cannot store a runner's credential: {cause}") from None
    return True


def _annotate(
    batch: BatchContext, step: PodStep, key: str, value: str | None
) -> Awaitable[Expectation]:
    pods = batch.cache.cluster(step.cluster).pods
    return pods.merge(batch.ref, step.pod, {"metadata": {"annotations": {key: value}}})


def _registry(batch: BatchContext) -> RegistryCache:
    name = batch.pool.registry_name if batch.pool else ""
    return batch.cache.registry_caches.named(batch.ref.namespace, name)
