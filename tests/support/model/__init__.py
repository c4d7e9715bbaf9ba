"""A pool's surroundings in memory, for the planner alone."""

from support.model.cluster import CATALOG
from support.model.pool import REF, START, Model

__all__ = ["CATALOG", "REF", "START", "Model"]
