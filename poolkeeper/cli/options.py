"""Options that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


PoolName = Annotated[str, typer.Argument(metavar="POOL")]
AllowKind = Annotated[
    list[str] | None,
    typer.Option(envvar="POOLKEEPER_ALLOW_KIND", help="As given to the operator, if it was."),
]
OutputOption = Annotated[Output, typer.Option("--output", "-o")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="By default, the kubeconfig's.")
]
