"""Poolkeeper: a Kubernetes operator for pools of workers, driven by Temporal."""
