"""What the operator knows of clusters and registries. The planner's views are built from it."""
