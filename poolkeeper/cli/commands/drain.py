"""`poolkeeper drain`."""

import asyncio
from typing import Annotated

import typer

from poolkeeper.cli.errors import fail
from poolkeeper.cli.options import Namespace


def drain(
    pod: Annotated[str | None, typer.Argument(help="The pod of a pool's worker.")] = None,
    node: Annotated[
        str | None, typer.Option(help="Drain every worker on this node, in all namespaces.")
    ] = None,
    namespace: Namespace = None,
    wait: Annotated[bool, typer.Option(help="Show progress until the pods have gone.")] = True,
) -> None:
    """Replace workers, each once it has finished its work.

    It annotates their pods, and the operator does the rest. Ctrl-C stops only the waiting.
    """
    from poolkeeper.activities.clusters.errors import KubeError
    from poolkeeper.cli.cleanup.drain import drain_workers

    if (pod is None) == (node is None):
        fail("give either a POD or --node")
    try:
        asyncio.run(drain_workers(pod and pod.removeprefix("pod/"), node, namespace, wait=wait))
    except KubeError as error:
        fail(error)
