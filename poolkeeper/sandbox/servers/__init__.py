"""How each server is configured and started: a Kubernetes cluster, Temporal and Valkey."""
