"""`poolkeeper drain`, `abandon` and `remove-finalizers`."""

import re
from typing import Annotated

import typer

from poolkeeper.cli.errors import echo, fail, run_or_fail
from poolkeeper.cli.options import Namespace, PoolName

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def drain(
    pod: Annotated[str | None, typer.Argument(help="The pod of a pool's worker.")] = None,
    node: Annotated[
        str | None, typer.Option(help="Drain every worker on this node, in all namespaces.")
    ] = None,
    namespace: Namespace = None,
    wait: Annotated[bool, typer.Option(help="Show progress until the pods are deleted.")] = True,
) -> None:
    """Replace workers, each once it has finished its work.

    The command annotates the pods, and the operator drains them. Ctrl-C stops only the waiting.
    """
    from poolkeeper.cli.cleanup.drain import drain_workers

    if (pod is None) == (node is None):
        fail("give either a POD or --node")
    run_or_fail(drain_workers(pod and pod.removeprefix("pod/"), node, namespace, wait=wait))


def abandon(
    cluster: Annotated[str | None, typer.Option(help="A WorkerCluster that is lost.")] = None,
    registry: Annotated[str | None, typer.Option(help="A WorkerRegistry that is lost.")] = None,
    pool: Annotated[str | None, typer.Option(help="Only for this pool.")] = None,
    namespace: Namespace = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Stop waiting for a cluster or registry that is permanently lost.

    The command lists what will be left there, and asks for confirmation. With --cluster and
    neither --pool nor --namespace, it covers the pools of all namespaces.
    """
    from poolkeeper.activities.clusters.credentials import context_namespace
    from poolkeeper.cli.cleanup.abandon import abandon_target, find_affected

    if bool(cluster) == bool(registry):
        fail("give either --cluster or --registry")
    target = f"cluster/{cluster}" if cluster else f"registry/{registry}"
    scope = namespace or (context_namespace() if registry or pool else None)
    affected, reasons = run_or_fail(find_affected(target, scope, pool))
    echo(*reasons, err=True)
    if not affected:
        fail(f"no pool can abandon {target.replace('/', ' ')} now")
    for found in affected:
        echo(f"Pool {found.namespace}/{found.name} will leave:", *(f"  {x}" for x in found.left))
    if registry:
        typer.echo("Their pods will be deleted, whether or not they are busy.")
    if not yes:
        typer.confirm(f"Abandon {target.replace('/', ' ')}?", abort=True)
    run_or_fail(abandon_target(target, affected))
    typer.echo("Done. What was left is recorded in status.abandoned, and in an Event on each pool.")


def remove_finalizers(
    pool: PoolName,
    namespace: Namespace = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")
    ] = False,
    keep_pods: Annotated[
        bool, typer.Option("--keep-pods", help="Leave the pods and the rendered objects in place.")
    ] = False,
    kill_busy: Annotated[
        bool, typer.Option("--kill-busy", help="Remove even pods that are, or may be, busy.")
    ] = False,
    installation: Annotated[
        str | None, typer.Option(help="Needed only if several installations had such a pool.")
    ] = None,
) -> None:
    """Finish a pool's deletion without the operator or Temporal, and say what is left behind.

    Delete the pool first. The command can be run again, even after the pool object is deleted.
    """
    from poolkeeper.cli.cleanup.finalizers import Options, remove

    if keep_pods and kill_busy:
        fail("give only one of --keep-pods and --kill-busy")
    for name in (pool, installation):
        if name is not None and not _NAME.fullmatch(name):
            fail(f"{name!r} is not a valid name")
    options = Options(dry_run, keep_pods, kill_busy)
    run_or_fail(remove(namespace, pool, installation, options), "; fix that, and run this again")
