"""`poolkeeper import`."""

import sys
from typing import Annotated

import typer

from poolkeeper.cli.errors import echo, fail


def import_(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="YAML or JSON files, or folders of them; - is standard input."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="For objects that name none.")
    ] = None,
    release: Annotated[
        str | None, typer.Option(help="The Helm release's name, for a file of Helm values.")
    ] = None,
    webhook_secret: Annotated[
        str | None,
        typer.Option(help="A Secret that signs GitHub's webhooks, for runners that scale on them."),
    ] = None,
) -> None:
    """Convert manifests of temporal-worker-controller, ARC or plain Deployments into pools.

    Manifests go to standard output, and all that is not carried over is named on standard error.
    Exits with 1 if anything could not be read or converted.
    """
    from poolkeeper.cli.importers.convert import convert
    from poolkeeper.cli.importers.credentials import redact
    from poolkeeper.cli.importers.inputs import Options
    from poolkeeper.cli.importers.notes import Level, report
    from poolkeeper.cli.manifests import yaml_text
    from poolkeeper.cli.manifests.documents import DocumentError, files_in, read_documents

    if not files and sys.stdin.isatty():
        fail("name the files or folders to import, or pipe manifests in")
    documents, unreadable = [], []
    for file in dict.fromkeys(file for given in files or ["-"] for file in files_in(given)):
        try:
            documents += read_documents(file, only_objects=False)
        except DocumentError as error:
            unreadable.append(f"error: {error}")
    if unreadable:
        # An unreadable file may hold a pool's scaler or connection, so no output would be reliable.
        echo(*map(redact, unreadable), err=True)
        raise typer.Exit(1)

    manifests, notes = convert(documents, Options(namespace, release, webhook_secret))
    typer.echo(yaml_text.dump(manifests), nl=False)
    echo(*map(redact, report(notes)), err=True)
    if any(note.level is Level.ERROR for note in notes):
        raise typer.Exit(1)
    if not manifests:
        fail(
            "nothing to import: found no WorkerDeployment, AutoscalingRunnerSet or its Helm values,"
            " RunnerDeployment or Deployment"
        )
