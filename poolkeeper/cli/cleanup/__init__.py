"""Removing workers and pools on request: `drain`, `abandon` and `remove-finalizers`."""
