"""The worker systems, one folder each. Shared code uses only seams.py and drivers.py."""
