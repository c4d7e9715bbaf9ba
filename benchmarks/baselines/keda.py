"""A model of KEDA's Redis list scaler with its default settings, and of the HPA that it creates."""

import math
from dataclasses import dataclass, field

POLLING_INTERVAL, COOLDOWN_PERIOD = 30, 300
HPA_SYNC_PERIOD, HPA_STABILISATION, HPA_TOLERANCE = 15, 300, 0.1


@dataclass
class KedaModel:
    list_length: int
    max_replicas: int
    replicas: int = 0
    _active_at: float = -math.inf
    _recommendations: list[tuple[float, int]] = field(default_factory=list)

    def tick(self, second: int, waiting: int) -> int:
        """Call once a second. KEDA moves between 0 and 1, and the HPA does the rest."""
        if second % POLLING_INTERVAL == 0:
            if waiting:
                self._active_at, self.replicas = second, max(self.replicas, 1)
            elif second - self._active_at >= COOLDOWN_PERIOD:
                self.replicas = 0
        if second % HPA_SYNC_PERIOD == HPA_SYNC_PERIOD // 2 and self.replicas:
            self._sync_hpa(second, waiting)
        return self.replicas

    def _sync_hpa(self, second: int, waiting: int) -> None:
        is_close = abs(waiting / self.list_length / self.replicas - 1) <= HPA_TOLERANCE
        wanted = self.replicas if is_close else max(math.ceil(waiting / self.list_length), 1)
        recent = [entry for entry in self._recommendations if entry[0] > second - HPA_STABILISATION]
        self._recommendations = [*recent, (second, wanted)]
        if wanted > self.replicas:
            fastest = max(self.replicas + 4, self.replicas * 2)
            self.replicas = min(wanted, fastest, self.max_replicas)
        else:
            self.replicas = min(self.replicas, max(n for _, n in self._recommendations))
