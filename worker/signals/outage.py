"""Telling an outage of Temporal from a blip, by how signals fare."""

import math
import time

_LASTING_SECONDS = 3.0
# A failed signal is sent again well within this, unless it is no longer needed.
_FORGOTTEN_AFTER = 10.0


class Outage:
    def __init__(self) -> None:
        self._first_failure = self._last_failure = -math.inf
        self.error = ""

    def note_signal(self, error: str | None) -> None:
        if error is None:
            self._last_failure = -math.inf
            return
        now = time.monotonic()
        if not self._is_current():
            self._first_failure = now
        self._last_failure, self.error = now, error

    def seconds(self) -> float:
        """For how long signals have failed, with no success between."""
        return self._last_failure - self._first_failure if self._is_current() else 0

    def is_lasting(self) -> bool:
        return self.seconds() >= _LASTING_SECONDS

    def _is_current(self) -> bool:
        return time.monotonic() - self._last_failure < _FORGOTTEN_AFTER
