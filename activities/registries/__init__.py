"""The worker systems, one folder each. Shared code reaches them only through seams.py."""
