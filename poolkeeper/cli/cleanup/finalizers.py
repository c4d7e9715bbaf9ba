"""Taking a pool's remains away, in an order that lets an interrupted run be repeated."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import typer

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.credentials import context_namespace
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys, kinds
from poolkeeper.api.kinds import Json, Kind
from poolkeeper.api.worker import WorkerState
from poolkeeper.cli.cleanup.consequences import left_behind, work_at_risk
from poolkeeper.cli.cleanup.leftovers import Remains, find
from poolkeeper.cli.errors import fail, printable
from poolkeeper.plan.steps import count

_TRIES = 5

Step = tuple[str, Callable[[], Awaitable[object]]]


@dataclass(frozen=True)
class Wishes:
    dry_run: bool
    keep_pods: bool
    kill_busy: bool


async def remove(namespace: str | None, name: str, installation: str | None, how: Wishes) -> None:
    namespace = namespace or context_namespace()
    async with await KubeClient.connect(agent="poolkeeper-cli") as client:
        remains = await find(client, namespace, name, installation)
        if remains.is_empty:
            fail(f"there is no pool {name} in namespace {namespace}, and nothing left of one")
        if remains.pool and not remains.pool.deleted_at:
            delete = f"kubectl delete workerpool {name} -n {namespace} --wait=false"
            _stop(f"pool {name} is not being deleted; first run `{delete}`", how)
        if remains.is_orphaning:
            _say("The pool was deleted with --cascade=orphan, so its pods stay.")
            how = replace(how, keep_pods=True)

        announced = _weigh(remains, how, {})
        await _carry_out(_retirements(client, remains), how)
        if remains.workers and not how.dry_run:
            # A claim may have come since the first look. None can come now.
            remains.workers = (await find(client, namespace, name, installation)).workers
            _weigh(remains, how, announced)
        await _carry_out(_steps(client, remains, how), how)

    lines = left_behind(remains, keep_pods=how.keep_pods)
    _say("Left behind:" if lines else "Nothing is left behind.", *(f"  - {x}" for x in lines))
    if how.dry_run:
        _say("This was a dry run, and changed nothing.")


def _weigh(remains: Remains, how: Wishes, announced: dict[str, str]) -> dict[str, str]:
    """Say whose work would end, before anything is done to it."""
    risks = {} if how.keep_pods else work_at_risk(remains)
    if news := sorted(risks.items() - announced.items()):
        _say("Removing these pods kills their work:", *(f"  {pod} {why}" for pod, why in news))
        if not how.kill_busy:
            choice = "give --keep-pods to let it finish, or --kill-busy to end it"
            _stop(f"there may be work in {count(len(risks), 'pod')}; {choice}", how)
    return risks


def _stop(reason: str, how: Wishes) -> None:
    if not how.dry_run:
        fail(reason)
    _say(f"A real run would stop here: {reason}")


async def _carry_out(steps: Iterator[Step], how: Wishes) -> None:
    for phrase, effect in steps:
        _say(f"Would {phrase}" if how.dry_run else phrase[0].upper() + phrase[1:])
        try:
            if not how.dry_run:
                await effect()
        except KubeError as error:
            if error.status != 404:
                raise


def _retirements(client: KubeClient, remains: Remains) -> Iterator[Step]:
    for worker in remains.workers:
        if not WorkerState(worker["spec"]["state"]).retired:
            drain = partial(_merge, client, kinds.WORKER, worker, spec={"state": "Draining"})
            yield f"take the worker of {worker['spec']['podName']} out of service", drain


def _steps(client: KubeClient, remains: Remains, how: Wishes) -> Iterator[Step]:
    ref, anchor = remains.ref, remains.parent
    if anchor and how.keep_pods:
        # Or an operator that returns would remove them.
        mark = partial(_merge, client, kinds.CONFIG_MAP, anchor, data={keys.ORPHANED: "true"})
        yield f"mark ConfigMap {ref.parent} as orphaned", mark
    elif anchor:
        owned = f"{count(len(remains.pods), 'pod')} and all that was rendered"
        delete = partial(_delete, client, kinds.CONFIG_MAP, anchor)
        yield f"delete ConfigMap {ref.parent}, and with it {owned}", delete

    doomed = (kinds.WORKER, remains.workers), (kinds.CONTROLLER_REVISION, remains.revisions)
    for kind, objects in () if how.keep_pods else doomed:
        for obj in objects:
            yield f"delete {kind.name} {_name(obj)}", partial(_delete, client, kind, obj)

    # Each comes before the object by which a second run would find it.
    for kind, objects, finalizer in (
        (kinds.POD, remains.pods, keys.FINALIZER),
        (kinds.WORKER_CLUSTER, remains.clusters, ref.cluster_finalizer),
        (kinds.SECRET, remains.secrets, ref.finalizer),
        (kinds.WORKER_REGISTRY, remains.registries, ref.finalizer),
        (kinds.WORKER_POOL, _pool(remains), keys.FINALIZER),
    ):
        for obj in (obj for obj in objects if finalizer in obj["metadata"].get("finalizers", ())):
            release = partial(_release, client, kind, obj, finalizer)
            yield f"remove {finalizer} from {kind.name} {_name(obj)}", release


def _pool(remains: Remains) -> list[Json]:
    if (pool := remains.pool) is None:
        return []
    place = {"namespace": remains.ref.namespace, "name": pool.name}
    return [{"metadata": place | {"uid": pool.uid, "finalizers": pool.finalizers}}]


async def _merge(client: KubeClient, kind: Kind, obj: Json, **patch: Json) -> None:
    meta = obj["metadata"]
    same_object = {"metadata": {"uid": meta["uid"]}}
    await client.patch(kind, meta["namespace"], meta["name"], same_object | patch)


async def _delete(client: KubeClient, kind: Kind, obj: Json) -> None:
    meta = obj["metadata"]
    await client.delete(kind, meta["namespace"], meta["name"], uid=meta["uid"])


async def _release(client: KubeClient, kind: Kind, obj: Json, finalizer: str) -> None:
    """Others' finalizers stay, even those that come or go meanwhile."""
    place = kind, obj["metadata"].get("namespace"), _name(obj)
    for tries_left in reversed(range(_TRIES)):
        live = await client.get(*place)
        if live is None or (meta := live["metadata"])["uid"] != obj["metadata"]["uid"]:
            return
        others = [name for name in meta.get("finalizers", ()) if name != finalizer]
        patch = {"finalizers": others, "resourceVersion": meta["resourceVersion"]}
        try:
            await client.patch(*place, {"metadata": patch})
            return
        except KubeError as error:
            if error.status != 409 or not tries_left:
                raise


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def _say(*lines: str) -> None:
    for line in lines:
        typer.echo(printable(line))
