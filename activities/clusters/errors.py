"""How a call to Kubernetes fails."""

import re

# The API server quotes what it refuses, and a pod's environment may hold a credential.
_QUOTED_INPUT = (
    (re.compile(r"(Invalid value: )(?:\{|\[|map\[|[\w.]+\{).*[}\]](?=: )", re.S), r"\1…"),
    (re.compile(r'((?:\.value|[dD]ata\[[^]]*\]): Invalid value: )"(?:[^"\\]|\\.)*"'), r"\1…"),
    (re.compile(r"(expected \w+(?: \([^)]*\))?), got .*"), r"\1"),
)
_LONGEST_MESSAGE = 600


class KubeError(Exception):
    """The server's refusal, or with status 0 the lack of an answer. Safe to log and to show."""

    def __init__(self, status: int, message: str) -> None:
        for pattern, replacement in _QUOTED_INPUT:
            message = pattern.sub(replacement, message)
        super().__init__(" ".join(message.split())[:_LONGEST_MESSAGE])
        self.status = status

    @property
    def overtaken(self) -> bool:
        """The object changed or went after the caller saw it, so the answer is to look again."""
        return self.status in (404, 409)

    @property
    def invalid(self) -> bool:
        # Server-side apply reports a field of the wrong name or type as its own failure.
        malformed = self.status == 500 and "failed to create typed patch" in str(self)
        return malformed or self.status in (400, 413, 422)
