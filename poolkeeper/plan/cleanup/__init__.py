"""Deleting a pool, and the deletions that cannot be completed at once."""
