"""Options that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


OutputOption = Annotated[Output, typer.Option("--output", "-o")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="By default, the kubeconfig's.")
]
