"""How a call to another system fails."""


class CallError(Exception):
    """Safe to log and to show."""

    reason = "ActivityFailing"

    @property
    def overtaken(self) -> bool:
        """Things changed after the caller saw them, so the answer is to look again."""
        return False


class InternalError(CallError):
    """Stands for an unexpected exception, whose own text could quote a secret."""

    reason = "InternalError"

    def __init__(self, error: Exception) -> None:
        super().__init__(f"unexpected {type(error).__name__}; the operator's log has the details")
