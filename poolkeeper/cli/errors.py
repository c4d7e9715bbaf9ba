"""How a command prints untrusted text, and how it reports an error."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import typer

T = TypeVar("T")


def printable(text: str) -> str:
    """The text without control characters, which a terminal would act on."""
    return "".join(character if character.isprintable() else "?" for character in text)


def echo(*lines: str, err: bool = False) -> None:
    """Print lines that may quote untrusted text."""
    for line in lines:
        typer.echo(printable(line), err=err)


def fail(message: object) -> NoReturn:
    """End with one line on standard error, and no traceback."""
    echo(f"error: {' '.join(str(message).split())}", err=True)
    raise typer.Exit(1)


@contextmanager
def failing_on(expected: type[Exception], advice: str = "") -> Iterator[None]:
    try:
        yield
    except expected as error:
        fail(f"{error}{advice}")


def run_or_fail(command: Coroutine[None, None, T], advice: str = "") -> T:
    """Run a command's coroutine, and `fail` if a Kubernetes call fails."""
    from poolkeeper.activities.clusters.errors import KubeError

    with failing_on(KubeError, advice):
        return asyncio.run(command)
