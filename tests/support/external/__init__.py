"""External registries as their schedulers see them, and pools that use those registries."""
