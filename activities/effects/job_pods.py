"""Effects on the pods and Secrets that a runner's container hooks create for its job.

With the runner's pod as their owner, the garbage collector deletes them when that pod goes.
"""

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.clusters.errors import KubeError, ignoring
from poolkeeper.api import keys
from poolkeeper.api.kinds import POD, SECRET, Json, Kind
from poolkeeper.plan.steps import AdoptJobPods, PodStep


async def adopt_job_pods(batch: BatchContext) -> None:
    async def adopt(step: AdoptJobPods) -> Expectation | None:
        written = await _adopt_all(batch, step, POD, protect=step.protect)
        job_pods = batch.cache.cluster(step.cluster).job_pods
        return job_pods.expectation_of(written[-1]) if written else None

    await batch.each(await batch.planned(AdoptJobPods), adopt)


async def adopt_leftovers(batch: BatchContext, step: PodStep) -> None:
    """Adopt what a runner has left behind, before its pod loses its finalizer."""
    for kind in (POD, SECRET):
        try:
            await _adopt_all(batch, step, kind, protect=False)
        except KubeError as error:
            if error.status != 403:
                raise
            # These rights on Secrets are optional, so their lack must not hold the pod for ever.
            # A runner that ended in order has cleaned up after itself.
            if step.pod.one_shot.exit_code != 0:
                what = f"May not list, patch and delete {kind.plural}, so any with this label stay"
                await batch.warn("JobObjectsLeft", what, [f"{keys.RUNNER_POD}={step.pod.name}"])


async def _adopt_all(
    batch: BatchContext, step: PodStep, kind: Kind, *, protect: bool
) -> list[Json]:
    client, namespace = batch.cache.cluster(step.cluster).client, batch.ref.namespace
    written = []
    for obj in await client.items(kind, namespace, f"{keys.RUNNER_POD}={step.pod.name}"):
        meta = obj["metadata"]
        changes: Json = {}
        owners = meta.get("ownerReferences") or ()
        if all(owner["uid"] != step.pod.uid for owner in owners):
            # `kubectl drain` refuses a pod that has no controller, instead of waiting for it.
            role = {"controller": not any(owner.get("controller") for owner in owners)}
            changes["ownerReferences"] = [POD.reference(step.pod.name, step.pod.uid) | role]
        if protect:
            changes["labels"] = batch.ref.labels() | {keys.BUSY: "true"}
            changes["annotations"] = keys.DO_NOT_DISTURB | (meta.get("annotations") or {})
        if changes and "deletionTimestamp" not in meta:
            patch = {"metadata": changes | {"uid": meta["uid"]}}
            with ignoring(404):
                written.append(
                    await client.patch(kind, namespace, meta["name"], patch, strategic=True)
                )
    return written
