"""The sandbox itself, against the real programs."""
