"""How a command fails."""

from typing import NoReturn

import typer


def printable(text: str) -> str:
    """Without anything that would control a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def fail(message: object) -> NoReturn:
    """End with one line on standard error, and no traceback."""
    typer.echo(f"error: {printable(' '.join(str(message).split()))}", err=True)
    raise typer.Exit(1)
