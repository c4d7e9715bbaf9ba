"""How a call to another system fails."""

import logging

log = logging.getLogger(__name__)

CONFLICT = "Overtaken"
"""The reason of a write whose target has changed. Its value may be stored in a status."""


class CallError(Exception):
    """A failure whose message is safe to log and to show."""

    reason = "ActivityFailing"

    @property
    def is_conflict(self) -> bool:
        """Whether the target changed after it was read. The next plan then decides again."""
        return False


class ExternalError(CallError):
    """A registry, a router or a WorkerCluster cannot be used.

    A registry's reasons are RegistryUnreachable, CredentialsRefused, SecretInvalid, RateLimited,
    Refused, RegistryFailing (an error or a malformed reply) and `CONFLICT`. The message quotes no
    credential, and is the same each time for the same failure, because it is stored in a status.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def is_conflict(self) -> bool:
        # A router is Busy while it serves other callers of the same deployment.
        return self.reason in (CONFLICT, "Busy")


class InternalError(CallError):
    """Replaces an unexpected exception, whose own text could quote a secret."""

    reason = "InternalError"

    def __init__(self, error: Exception) -> None:
        super().__init__(f"unexpected {type(error).__name__}; the operator's log has the details")


def safe_error(error: Exception) -> ExternalError:
    """An unexpected error could quote a reply, so only its type is logged."""
    if not isinstance(error, CallError):
        log.error("A call failed unexpectedly: %s", type(error).__name__)
        error = InternalError(error)
    return ExternalError(error.reason, str(error))
