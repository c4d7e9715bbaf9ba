"""The operator process: startup, the Temporal worker, and the tasks that run beside it."""
