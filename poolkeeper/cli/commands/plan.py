"""`poolkeeper plan`."""

import json
from typing import Annotated

import typer

from poolkeeper.api.kinds import Json
from poolkeeper.cli.commands.run import allowed_kinds
from poolkeeper.cli.errors import fail, failing_on, printable, run_or_fail
from poolkeeper.cli.options import Namespace, Output, OutputOption


def plan(
    file: Annotated[
        str, typer.Option("--file", "-f", help="YAML or JSON with pools; - is standard input.")
    ],
    namespace: Namespace = None,
    output: OutputOption = Output.TABLE,
    allow_kind: Annotated[
        list[str] | None,
        typer.Option(envvar="POOLKEEPER_ALLOW_KIND", help="As given to the operator, if it was."),
    ] = None,
) -> None:
    """Show what applying a file's pools would create, change, drain and delete, without doing it.

    Exits with 1 if a pool would be refused or Degraded.
    """
    from poolkeeper.cli.manifests.documents import DocumentError, read_manifests
    from poolkeeper.cli.manifests.dry_run import dry_run

    with failing_on(DocumentError):
        reports = run_or_fail(dry_run(read_manifests(file), namespace, allowed_kinds(allow_kind)))
    if not reports:
        fail(f"{file} has no WorkerPool")
    if output is Output.JSON:
        typer.echo(json.dumps({"pools": reports}, indent=2))
    else:
        typer.echo("\n\n".join("\n".join(map(printable, _lines(report))) for report in reports))
    if any(report["problems"] for report in reports):
        raise typer.Exit(1)


def _lines(report: Json) -> list[str]:
    rows = [
        (change["action"], change["subject"] + (change["detail"] and f" ({change['detail']})"))
        for change in report["changes"]
    ]
    rows += [("PROBLEM", problem) for problem in report["problems"]]
    title = f"Pool {report['namespace']}/{report['name']}"
    lines = [f"  {verb:<9} {text}" for verb, text in rows]
    return [title, *lines] if lines else [f"{title}: no change"]
