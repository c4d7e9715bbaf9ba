"""`poolkeeper remove-finalizers`."""

import re
from typing import Annotated

import typer

from poolkeeper.cli.errors import fail, run_or_fail
from poolkeeper.cli.options import Namespace

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def remove_finalizers(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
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
