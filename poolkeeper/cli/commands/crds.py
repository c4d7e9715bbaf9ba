"""`poolkeeper crds`."""

from typing import Annotated

import typer

from poolkeeper.api import manifests


def crds(
    with_guard: Annotated[
        bool,
        typer.Option(
            "--with-guard",
            help="Add the admission policy that stops a ReplicaSet from deleting a busy pod.",
        ),
    ] = False,
) -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    documents = manifests.crds() + (manifests.guard() if with_guard else [])
    typer.echo(manifests.to_yaml(documents), nl=False)
