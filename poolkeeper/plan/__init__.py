"""Every decision, as pure functions. Start at `planner.plan`."""
