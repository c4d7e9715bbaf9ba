"""Where a registry's webhooks go."""

import hmac
from dataclasses import dataclass, field
from datetime import UTC, datetime

from poolkeeper.activities.registries.backend import Board
from poolkeeper.activities.registries.github.jobs import difference
from poolkeeper.activities.registries.github.replies import JobEvent
from poolkeeper.activities.registries.github.scope import Level, Scope
from poolkeeper.api.systems.github import GitHubRegistry


@dataclass(frozen=True)
class Inbox:
    spec: GitHubRegistry
    secret: bytes = field(repr=False)
    board: Board

    async def deliver(self, event: JobEvent) -> bool:
        """Store what it says. False if it is not for these runners. Raises `CallError`."""
        if not self._in_scope(event):
            return False
        job, key = event.workflow_job, str(event.workflow_job.id)
        if event.action == "queued" and job.queued:
            known = self.board.read().queued_jobs
            repository = event.repository.full_name.lower()
            patch = difference(known, repository, [job], (), datetime.now(UTC))
        elif event.action in ("in_progress", "completed"):
            # Even if the Board lacks it: its cache may not show the job yet.
            patch = {key: None}
        else:
            return False
        if patch:
            await self.board.write({"queuedJobs": patch})
        return True

    def _in_scope(self, event: JobEvent) -> bool:
        scope = Scope.of(self.spec)
        enterprise = event.enterprise.slug if event.enterprise else ""
        if scope.level is Level.ENTERPRISE and enterprise.lower() != scope.name.lower():
            return False
        return scope.may_hold(event.repository.full_name)


def is_signed(body: bytes, signature: str, secret: bytes) -> bool:
    """Whether that is the body's X-Hub-Signature-256. Nothing is signed with an empty secret."""
    # A Secret made from a file often ends in a newline, which GitHub's form cannot hold.
    key = secret.rstrip(b"\r\n")
    expected = b"sha256=" + hmac.new(key, body, "sha256").hexdigest().encode()
    return hmac.compare_digest(expected, signature.encode("ascii", "replace")) and bool(key)
