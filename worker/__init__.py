"""The operator process: Temporal worker, watchers, settings and health."""
