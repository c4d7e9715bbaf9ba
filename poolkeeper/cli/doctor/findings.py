"""The result of one check on one subject."""

from dataclasses import dataclass
from typing import Literal

Result = Literal["ok", "skipped", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    result: Result
    subject: str
    message: str
    fix: str = ""

    def to_json(self) -> dict[str, str]:
        fields = {"result": self.result, "subject": self.subject, "message": self.message}
        return fields | {"mend": self.fix}  # The key's name is public.


def unparsable(subject: str) -> Finding:
    fix = "correct its spec, or use the release that its CRD came with"
    return Finding("failed", subject, "this release cannot parse it", fix)
