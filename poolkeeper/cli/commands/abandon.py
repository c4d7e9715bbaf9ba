"""`poolkeeper abandon`."""

import asyncio
from typing import Annotated

import typer

from poolkeeper.cli.errors import fail, printable
from poolkeeper.cli.options import Namespace


def abandon(
    cluster: Annotated[str | None, typer.Option(help="A WorkerCluster that is gone.")] = None,
    registry: Annotated[str | None, typer.Option(help="A WorkerRegistry that is gone.")] = None,
    pool: Annotated[str | None, typer.Option(help="Only for this pool.")] = None,
    namespace: Namespace = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Stop waiting for a cluster or registry that is gone for good.

    It lists what will be left there, and asks. With --cluster and neither --pool nor --namespace,
    it covers the pools of all namespaces.
    """
    from poolkeeper.activities.clusters.credentials import context_namespace
    from poolkeeper.activities.clusters.errors import KubeError
    from poolkeeper.cli.cleanup.abandon import give_up, survey

    if bool(cluster) == bool(registry):
        fail("give either --cluster or --registry")
    target = f"cluster/{cluster}" if cluster else f"registry/{registry}"
    scope = namespace or (context_namespace() if registry or pool else None)
    try:
        losses, obstacles = asyncio.run(survey(target, scope, pool))
        for waiting_reason in obstacles:
            typer.echo(printable(waiting_reason), err=True)
        if not losses:
            fail(f"no pool can abandon {target.replace('/', ' ')} now")
        for loss in losses:
            lines = [
                f"Pool {loss.namespace}/{loss.name} will leave:",
                *(f"  {x}" for x in loss.left),
            ]
            typer.echo("\n".join(map(printable, lines)))
        if registry:
            typer.echo("Their pods will be deleted, whether or not they are busy.")
        if not yes:
            typer.confirm(f"Abandon {target.replace('/', ' ')}?", abort=True)
        asyncio.run(give_up(target, losses))
    except KubeError as error:
        fail(error)
    typer.echo("Done. What was left is recorded in status.abandoned, and in an Event on each pool.")
