"""Every decision, as pure functions. Start at planner.py, which lists the stages in order."""
