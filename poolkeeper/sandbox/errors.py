"""The error that the sandbox raises."""

from pathlib import Path

_LONGEST_QUOTE = 200


class SandboxError(Exception):
    """One line for the user: the cause and, if there is one, the log that says more."""

    def __init__(self, cause: str, log: Path | None = None) -> None:
        cause = " ".join(cause.split())
        super().__init__(f"{cause} (see {log})" if log else cause)


def last_line(log: Path) -> str:
    """The last line of a log, where a failing program usually gives the cause."""
    lines = log.read_text(errors="replace").strip().splitlines()
    return lines[-1][-_LONGEST_QUOTE:] if lines else "no output"
