"""The Temporal activities: every write that the operator makes, and the cache that they read."""
