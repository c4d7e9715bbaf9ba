"""RQ workers, which report to Redis."""
