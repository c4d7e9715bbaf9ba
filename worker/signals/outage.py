"""Telling an outage of Temporal from a transient failure, by the results of signals."""

import math

from poolkeeper.activities import clock

_CONFIRMED_AFTER = 3.0
# A failed signal is retried well within this time, unless it is no longer needed.
_EXPIRES_AFTER = 10.0


class Outage:
    def __init__(self) -> None:
        self._first_failure = self._last_failure = -math.inf
        self.error = ""

    def note_signal(self, error: str | None) -> bool:
        """Return whether this signal is the one that confirms the outage."""
        was_confirmed, now = self.is_confirmed(), clock.monotonic()
        if not self._is_current():
            self._first_failure = now
        self._last_failure, self.error = (now, error) if error else (-math.inf, "")
        return self.is_confirmed() and not was_confirmed

    def seconds(self) -> float:
        """Return how long signals have been failing, with no success in between."""
        return self._last_failure - self._first_failure if self._is_current() else 0

    def is_confirmed(self) -> bool:
        return self.seconds() >= _CONFIRMED_AFTER

    def _is_current(self) -> bool:
        return clock.monotonic() - self._last_failure < _EXPIRES_AFTER
