"""Removes a pool's leftovers, in an order that lets an interrupted run be repeated."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.credentials import context_namespace
from poolkeeper.activities.clusters.errors import ignoring
from poolkeeper.api import keys, kinds
from poolkeeper.api.kinds import Json, Kind
from poolkeeper.api.worker import WorkerState
from poolkeeper.cli.cleanup.consequences import left_behind, work_at_risk
from poolkeeper.cli.cleanup.leftovers import Leftovers, find, with_finalizer
from poolkeeper.cli.errors import echo, fail
from poolkeeper.cli.kube import connect, merge_patch, remove_finalizer
from poolkeeper.plan.steps import count

Step = tuple[str, Callable[[], Awaitable[object]]]


@dataclass(frozen=True)
class Options:
    dry_run: bool
    keep_pods: bool
    kill_busy: bool


async def remove(
    namespace: str | None, name: str, installation: str | None, options: Options
) -> None:
    namespace = namespace or context_namespace()
    async with await connect() as client:
        leftovers = await find(client, namespace, name, installation)
        if leftovers.is_empty:
            fail(f"there is no pool {name} in namespace {namespace}, and nothing left of one")
        if leftovers.pool and not leftovers.pool.deleted_at:
            delete = f"kubectl delete workerpool {name} -n {namespace} --wait=false"
            _stop(f"pool {name} is not being deleted; first run `{delete}`", options)
        if leftovers.is_orphaning:
            echo("The pool was deleted with --cascade=orphan, so its pods stay.")
            options = replace(options, keep_pods=True)

        announced = _check_risks(leftovers, options, {})
        await _run_steps(_drain_steps(client, leftovers), options)
        if leftovers.workers and not options.dry_run:
            # A worker may have been claimed since the first read. A Draining worker cannot be.
            leftovers.workers = (await find(client, namespace, name, installation)).workers
            _check_risks(leftovers, options, announced)
        await _run_steps(_removal_steps(client, leftovers, options), options)

    lines = left_behind(leftovers, keep_pods=options.keep_pods)
    echo("Left behind:" if lines else "Nothing is left behind.", *(f"  - {x}" for x in lines))
    if options.dry_run:
        echo("This was a dry run, and changed nothing.")


def _check_risks(leftovers: Leftovers, options: Options, announced: Json) -> Json:
    """Name the pods whose work would end, and stop unless --kill-busy is given."""
    risks = {} if options.keep_pods else work_at_risk(leftovers)
    if unannounced := sorted(risks.items() - announced.items()):
        echo("Removing these pods kills their work:")
        echo(*(f"  {pod} {why}" for pod, why in unannounced))
        if not options.kill_busy:
            choice = "give --keep-pods to let it finish, or --kill-busy to end it"
            _stop(f"there may be work in {count(len(risks), 'pod')}; {choice}", options)
    return risks


def _stop(reason: str, options: Options) -> None:
    if not options.dry_run:
        fail(reason)
    echo(f"A real run would stop here: {reason}")


async def _run_steps(steps: Iterator[Step], options: Options) -> None:
    for text, effect in steps:
        echo(f"Would {text}" if options.dry_run else text[0].upper() + text[1:])
        if not options.dry_run:
            with ignoring(404):
                await effect()


def _drain_steps(client: KubeClient, leftovers: Leftovers) -> Iterator[Step]:
    for worker in leftovers.workers:
        if not WorkerState(worker["spec"]["state"]).out_of_service:
            patch = {"spec": {"state": "Draining"}}
            drain = partial(merge_patch, client, kinds.WORKER, worker, patch)
            yield f"take the worker of {worker['spec']['podName']} out of service", drain


def _removal_steps(client: KubeClient, leftovers: Leftovers, options: Options) -> Iterator[Step]:
    ref, parent = leftovers.ref, leftovers.parent
    if parent and options.keep_pods:
        # Without the mark, a restarted operator would delete the pods.
        patch = {"data": {keys.ORPHANED: "true"}}
        mark = partial(merge_patch, client, kinds.CONFIG_MAP, parent, patch)
        yield f"mark ConfigMap {ref.parent} as orphaned", mark
    elif parent:
        owned = f"{count(len(leftovers.pods), 'pod')} and all that was rendered"
        delete = partial(_delete, client, kinds.CONFIG_MAP, parent)
        yield f"delete ConfigMap {ref.parent}, and with it {owned}", delete

    to_delete = (kinds.WORKER, leftovers.workers), (kinds.CONTROLLER_REVISION, leftovers.revisions)
    for kind, objects in () if options.keep_pods else to_delete:
        for obj in objects:
            yield f"delete {kind.name} {_name(obj)}", partial(_delete, client, kind, obj)

    # Each object is released before the one through which a second run would find it.
    for kind, objects, finalizer in (
        (kinds.POD, leftovers.pods, keys.FINALIZER),
        (kinds.WORKER_CLUSTER, leftovers.clusters or [], ref.cluster_finalizer),
        (kinds.SECRET, leftovers.secrets, ref.finalizer),
        (kinds.WORKER_REGISTRY, leftovers.registries, ref.finalizer),
        (kinds.WORKER_POOL, _pool(leftovers), keys.FINALIZER),
    ):
        for obj in with_finalizer(objects, finalizer):
            effect = partial(remove_finalizer, client, kind, obj, finalizer)
            yield f"remove {finalizer} from {kind.name} {_name(obj)}", effect


def _pool(leftovers: Leftovers) -> list[Json]:
    if (pool := leftovers.pool) is None:
        return []
    key = {"namespace": leftovers.ref.namespace, "name": pool.name}
    return [{"metadata": key | {"uid": pool.uid, "finalizers": pool.finalizers}}]


async def _delete(client: KubeClient, kind: Kind, obj: Json) -> None:
    meta = obj["metadata"]
    await client.delete(kind, meta["namespace"], meta["name"], uid=meta["uid"])


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])
