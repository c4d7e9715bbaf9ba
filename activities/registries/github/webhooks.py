"""Turns GitHub's workflow_job webhooks into queued jobs in the WorkerRegistry's status."""

import hmac
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import parse_qs

from poolkeeper.activities.registries.drivers import WebhookTarget
from poolkeeper.activities.registries.github.jobs import difference
from poolkeeper.activities.registries.github.replies import JobEvent
from poolkeeper.activities.registries.github.scope import Level, Scope
from poolkeeper.api.systems.github import GitHubRegistry


async def receive_webhook(
    headers: Mapping[str, str], body: bytes, target: WebhookTarget | None
) -> tuple[int, str]:
    signature = headers.get("X-Hub-Signature-256", "")
    # A registry that does not exist costs the same work and gets the same answer.
    if not is_signed(body, signature, target.signing_key if target else b"") or target is None:
        return 401, "wrong signature, or no such registry"
    if (kind := headers.get("X-GitHub-Event")) != "workflow_job":
        return 200, "pong" if kind == "ping" else "ignored"
    try:
        # GitHub's default content type is a form, with the JSON in one field.
        payload = parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body
        event = JobEvent.model_validate_json(payload)
    except (ValueError, KeyError):
        return 400, "not a workflow_job event"
    stored = _in_scope(event, target) and await _store(event, target)
    return 200, "accepted" if stored else "ignored"


def is_signed(body: bytes, signature: str, secret: bytes) -> bool:
    """Whether `signature` is the body's X-Hub-Signature-256. An empty secret signs nothing."""
    # A Secret created from a file often ends in a newline, which GitHub's form cannot hold.
    key = secret.rstrip(b"\r\n")
    expected = b"sha256=" + hmac.new(key, body, "sha256").hexdigest().encode()
    return hmac.compare_digest(expected, signature.encode("ascii", "replace")) and bool(key)


def _in_scope(event: JobEvent, target: WebhookTarget) -> bool:
    assert isinstance(target.spec.settings, GitHubRegistry)
    scope = Scope.of(target.spec.settings)
    enterprise = event.enterprise.slug if event.enterprise else ""
    if scope.level is Level.ENTERPRISE and enterprise.lower() != scope.name.lower():
        return False
    return scope.may_hold(event.repository.full_name)


async def _store(event: JobEvent, target: WebhookTarget) -> bool:
    """Add or remove the event's job. Return False if the event calls for neither."""
    job, repository = event.workflow_job, event.repository.full_name.lower()
    if event.action == "queued" and job.queued:
        known = target.status.read().queued_jobs
        patch = difference(known, repository, [job], (), datetime.now(UTC))
    elif event.action in ("in_progress", "completed"):
        # The job is removed even if the cached status lacks it, because the cache may lag.
        patch = {str(job.id): None}
    else:
        return False
    if patch:
        await target.status.write({"queuedJobs": patch})
    return True
