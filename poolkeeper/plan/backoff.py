"""Exponential back-off, for every delay that grows with repeated attempts."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """A delay in seconds that starts at `first` and doubles up to `longest`."""

    first: float
    longest: float

    def delay(self, attempts: int) -> float:
        """Return the delay after `attempts` earlier delays: `first` for 0, twice that for 1."""
        try:
            return min(math.ldexp(self.first, attempts), self.longest)
        except OverflowError:
            return self.longest
