"""How large `spec.autoscale` makes a pool: by its queues, or by its busy workers and CI jobs."""
