"""How a call to Kubernetes fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from poolkeeper.activities.errors import CallError

# The API server quotes what it refuses, and a pod's environment may hold a credential.
_QUOTED_INPUT = (
    (re.compile(r"(Invalid value: )(?:\{|\[|map\[|[\w.]+\{).*[}\]](?=: )", re.S), r"\1…"),
    (
        re.compile(
            r'((?:\.value|env\[\d+\]\.name|[dD]ata\[[^]]*\]): Invalid value: )"(?:[^"\\]|\\.)*"'
        ),
        r"\1…",
    ),
    (re.compile(r"(expected \w+(?: \([^)]*\))?), got .*"), r"\1"),
)
_LONGEST_MESSAGE = 600


class KubeError(CallError):
    """The API server's error reply. Status 0 means that there was no reply."""

    def __init__(self, status: int, message: str) -> None:
        for pattern, replacement in _QUOTED_INPUT:
            message = pattern.sub(replacement, message)
        super().__init__(" ".join(message.split())[:_LONGEST_MESSAGE])
        self.status = status

    @property
    def is_conflict(self) -> bool:
        return self.status in (404, 409)

    @property
    def invalid(self) -> bool:
        # Server-side apply reports a field of the wrong name, type or form as its own failure.
        clues = ("failed to create typed patch", "failed to convert new object")
        malformed = self.status == 500 and any(clue in str(self) for clue in clues)
        return malformed or self.status in (400, 413, 422)


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress a `KubeError` that has one of these HTTP statuses."""
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise
