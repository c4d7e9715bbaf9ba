"""`poolkeeper drain`."""

from typing import Annotated

import typer

from poolkeeper.cli.errors import fail, run_or_fail
from poolkeeper.cli.options import Namespace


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
