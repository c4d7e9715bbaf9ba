"""Temporal's Worker Versioning, as a router."""
