"""How many workers a pool has, which pods a scale-down picks, and how long a drain waits."""
