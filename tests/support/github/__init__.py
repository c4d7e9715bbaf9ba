"""A fake GitHub on loopback, checked against GitHub's own OpenAPI description."""

from support.github.server import FakeGitHub
from support.github.status_store import MemoryStatusStore

__all__ = ["FakeGitHub", "MemoryStatusStore"]
