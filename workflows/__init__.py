"""When things happen: order, timers and retries. Deterministic, with no I/O."""
