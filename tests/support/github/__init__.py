"""A fake GitHub on loopback, checked against GitHub's own OpenAPI description."""

from support.github.board import MemoryBoard
from support.github.server import FakeGitHub

__all__ = ["FakeGitHub", "MemoryBoard"]
