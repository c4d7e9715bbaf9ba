"""The Temporal workflows, which own order, timers and retries. They do no I/O."""
