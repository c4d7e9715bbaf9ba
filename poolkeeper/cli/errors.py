"""How a command fails."""

from typing import NoReturn

import typer


def fail(message: object) -> NoReturn:
    """End with one line on standard error, and no traceback."""
    typer.echo(f"error: {' '.join(str(message).split())}", err=True)
    raise typer.Exit(1)
