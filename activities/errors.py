"""How a call to another system fails."""


class CallError(Exception):
    """Safe to log and to show."""

    reason = "ActivityFailing"

    @property
    def overtaken(self) -> bool:
        """Things changed after the caller saw them, so the answer is to look again."""
        return False
