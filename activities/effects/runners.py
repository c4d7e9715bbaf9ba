"""Effects on GitHub's runners, and on what their pods record of them."""

from collections.abc import Awaitable
from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.registry import RunnerRoster
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.registries.backend import RegistryError, Verdict
from poolkeeper.api import keys
from poolkeeper.api.kinds import POD, SECRET
from poolkeeper.api.model import timestamp
from poolkeeper.plan.resources.render import JIT_CONFIG
from poolkeeper.plan.steps import DeleteRunner, PodStep, RecordOffline, RegisterRunner
from poolkeeper.plan.view import Pod, RunnerDeletion


async def enrol_runners(turn: BatchContext) -> None:
    async def enrol(step: RegisterRunner) -> Expectation | None:
        cluster = turn.world.cluster(step.cluster)
        # Enrolling replaces any runner of that name, so the pod must really not have started.
        pod = await cluster.pods.live_one(turn.ref, step.pod.name)
        if (
            pod is None
            or pod.uid != step.pod.uid
            or not (pod.alive and pod.one_shot.credential_secret)
        ):
            return None
        record, config = await _roster(turn).enrol(turn.ref, pod.uid, step.labels, step.group)
        if not await _store_credential(turn, cluster, pod, config):
            return await _annotate(turn, step, keys.DRAIN_STARTED, timestamp(datetime.now(UTC)))
        patch = {
            "metadata": {"uid": pod.uid, "annotations": {keys.RUNNER: f"{pod.uid}/{record.uid}"}},
            "spec": {"schedulingGates": [{"name": keys.CREDENTIAL_GATE, "$patch": "delete"}]},
        }
        written = await cluster.client.patch(
            POD, turn.ref.namespace, pod.name, patch, strategic=True
        )
        return cluster.pods.expectation_of(written)

    done = await turn.each(await turn.planned(RegisterRunner), enrol, first_alone=True)
    await turn.tell("Registered", "Registered", [step.pod.name for step in done])


async def unregister_runners(turn: BatchContext, *, only_the_dying: bool = False) -> None:
    async def unregister(step: DeleteRunner) -> Expectation | None:
        pod = step.pod
        verdict = await _roster(turn).remove(turn.ref, pod.uid, pod.one_shot.runner_id)
        if verdict is Verdict.BUSY and pod.alive:
            return None
        return await _annotate(turn, step, keys.UNREGISTERED, RunnerDeletion[verdict.name])

    # A pod that has ended or was chosen stays so, and then even a stale cache is right.
    steps = [
        step for step in await turn.planned(DeleteRunner) if not (only_the_dying and step.pod.alive)
    ]
    done = await turn.each(steps, unregister)
    await turn.tell("Draining", "Unregistering", [step.pod.name for step in done if step.pod.alive])


async def note_runners(turn: BatchContext) -> None:
    def note(step: RecordOffline) -> Awaitable[Expectation]:
        since = timestamp(datetime.now(UTC)) if step.offline else None
        return _annotate(turn, step, keys.OFFLINE_SINCE, since)

    done = await turn.each(await turn.planned(RecordOffline), note)
    offline = [step.pod.name for step in done if step.offline]
    await turn.tell("RunnerOffline", "Running, but offline at GitHub", offline, warning=True)


async def _store_credential(turn: BatchContext, cluster: Cluster, pod: Pod, config: str) -> bool:
    """False if the Secret exists. What it holds is then dead or another pod's, and so is no use."""
    owner = {"apiVersion": POD.api_version, "kind": POD.name, "name": pod.name, "uid": pod.uid}
    labels = turn.ref.labels(pod.version)
    body = {
        "metadata": {
            "name": pod.one_shot.credential_secret,
            "labels": labels,
            "ownerReferences": [owner],
        },
        "immutable": True,
        "stringData": {JIT_CONFIG: config},
    }
    try:
        await cluster.client.create(SECRET, turn.ref.namespace, body)
    except KubeError as error:
        if error.status == 409:
            return False
        cause = str(error).replace(config, "…").replace(pod.one_shot.credential_secret, "…")
        raise KubeError(error.status, f"cannot store a runner's credential: {cause}") from None
    return True


def _annotate(
    turn: BatchContext, step: PodStep, key: str, value: str | None
) -> Awaitable[Expectation]:
    pods = turn.world.cluster(step.cluster).pods
    return pods.merge(turn.ref, step.pod, {"metadata": {"annotations": {key: value}}})


def _roster(turn: BatchContext) -> RunnerRoster:
    roster = turn.world.registry(turn.ref, turn.pool.registry_name if turn.pool else "")
    if not isinstance(roster, RunnerRoster):
        raise RegistryError("Overtaken", "the pool's registry has changed")
    return roster
