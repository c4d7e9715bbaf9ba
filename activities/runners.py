"""Effects on GitHub's runners, and on what their pods record of them."""

from collections.abc import Awaitable
from datetime import UTC, datetime

from poolkeeper.activities.clusters.cluster import Cluster
from poolkeeper.activities.clusters.collection import Echo
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.registries.backend import RegistryError, Verdict
from poolkeeper.activities.registries.roster import RunnerRoster
from poolkeeper.activities.turn import Turn
from poolkeeper.api import marks
from poolkeeper.api.kinds import POD, SECRET
from poolkeeper.api.model import timestamp
from poolkeeper.plan.render import JIT_CONFIG
from poolkeeper.plan.steps import Enrol, NoteOffline, PodStep, Unregister
from poolkeeper.plan.view import Parting, Pod


async def enrol_runners(turn: Turn) -> None:
    async def enrol(step: Enrol) -> Echo | None:
        cluster = turn.world.cluster(step.cluster)
        # Enrolling replaces any runner of that name, so the pod must really not have started.
        pod = await cluster.pods.live_one(turn.ref, step.pod.name)
        if pod is None or pod.uid != step.pod.uid or not (pod.alive and pod.shot.awaits):
            return None
        record, config = await _roster(turn).enrol(turn.ref, pod.uid, step.labels, step.group)
        if not await _store_credential(turn, cluster, pod, config):
            return await _annotate(turn, step, marks.DRAIN_STARTED, timestamp(datetime.now(UTC)))
        patch = {
            "metadata": {"uid": pod.uid, "annotations": {marks.RUNNER: f"{pod.uid}/{record.uid}"}},
            "spec": {"schedulingGates": [{"name": marks.CREDENTIAL_GATE, "$patch": "delete"}]},
        }
        written = await cluster.client.patch(
            POD, turn.ref.namespace, pod.name, patch, strategic=True
        )
        return cluster.pods.echo_of(written)

    done = await turn.each(await turn.planned(Enrol), enrol, first_alone=True)
    await turn.tell("Registered", "Registered", [step.pod.name for step in done])


async def unregister_runners(turn: Turn, *, only_the_dying: bool = False) -> None:
    async def unregister(step: Unregister) -> Echo | None:
        pod = step.pod
        verdict = await _roster(turn).remove(turn.ref, pod.uid, pod.shot.runner_id)
        if verdict is Verdict.BUSY and pod.alive:
            return None
        return await _annotate(turn, step, marks.UNREGISTERED, Parting[verdict.name])

    # A pod that has ended or was chosen stays so, and then even a stale cache is right.
    steps = [
        step for step in await turn.planned(Unregister) if not (only_the_dying and step.pod.alive)
    ]
    done = await turn.each(steps, unregister)
    await turn.tell("Draining", "Unregistering", [step.pod.name for step in done if step.pod.alive])


async def note_runners(turn: Turn) -> None:
    def note(step: NoteOffline) -> Awaitable[Echo]:
        since = timestamp(datetime.now(UTC)) if step.offline else None
        return _annotate(turn, step, marks.OFFLINE_SINCE, since)

    done = await turn.each(await turn.planned(NoteOffline), note)
    offline = [step.pod.name for step in done if step.offline]
    await turn.tell("RunnerOffline", "Running, but offline at GitHub", offline, warning=True)


async def _store_credential(turn: Turn, cluster: Cluster, pod: Pod, config: str) -> bool:
    """False if the Secret exists. What it holds is then dead or another pod's, and so is no use."""
    owner = {"apiVersion": POD.api_version, "kind": POD.name, "name": pod.name, "uid": pod.uid}
    labels = turn.ref.labels(pod.version)
    body = {
        "metadata": {"name": pod.shot.awaits, "labels": labels, "ownerReferences": [owner]},
        "immutable": True,
        "stringData": {JIT_CONFIG: config},
    }
    try:
        await cluster.client.create(SECRET, turn.ref.namespace, body)
    except KubeError as error:
        if error.status == 409:
            return False
        cause = str(error).replace(config, "…").replace(pod.shot.awaits, "…")
        raise KubeError(error.status, f"cannot store a runner's credential: {cause}") from None
    return True


def _annotate(turn: Turn, step: PodStep, key: str, value: str | None) -> Awaitable[Echo]:
    pods = turn.world.cluster(step.cluster).pods
    return pods.merge(turn.ref, step.pod, {"metadata": {"annotations": {key: value}}})


def _roster(turn: Turn) -> RunnerRoster:
    roster = turn.world.registry(turn.ref, turn.pool.registry_name if turn.pool else "")
    if not isinstance(roster, RunnerRoster):
        raise RegistryError("Overtaken", "the pool's registry has changed")
    return roster
