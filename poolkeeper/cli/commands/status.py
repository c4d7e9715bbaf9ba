"""`poolkeeper status`."""

from contextlib import suppress
from typing import Annotated

import typer

from poolkeeper.cli.errors import fail, run_or_fail
from poolkeeper.cli.options import Namespace, Output, OutputOption


def status(
    pool: Annotated[str | None, typer.Argument(help="Show this pool in detail.")] = None,
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the pools of every namespace.")
    ] = False,
    output: OutputOption = Output.TABLE,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing changes.")] = False,
    ask: Annotated[
        bool, typer.Option("--ask", help="Ask the pool's broker or probe which workers are busy.")
    ] = False,
) -> None:
    """List pools, or show one pool's versions and workers and what it is waiting for."""
    from poolkeeper.activities.clusters.credentials import context_namespace
    from poolkeeper.cli.status.display import Selection, display

    if all_namespaces and (pool or namespace):
        fail("--all-namespaces lists every pool, so it takes no pool and no --namespace")
    if ask and (watch or not pool):
        fail("--ask asks one pool's workers once, so it needs a pool and takes no --watch")
    selection = Selection(None if all_namespaces else namespace or context_namespace(), pool, ask)
    with suppress(KeyboardInterrupt):
        run_or_fail(display(selection, as_json=output is Output.JSON, watch=watch))
