"""`poolkeeper abandon`."""

from typing import Annotated

import typer

from poolkeeper.cli.errors import echo, fail, run_or_fail
from poolkeeper.cli.options import Namespace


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
