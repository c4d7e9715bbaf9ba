"""Reading, watching and writing Kubernetes clusters."""
