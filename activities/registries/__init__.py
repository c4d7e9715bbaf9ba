"""The places where workers are registered to get their work."""
