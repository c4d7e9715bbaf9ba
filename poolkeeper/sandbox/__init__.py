"""A real Kubernetes control plane and Temporal server on loopback, without root or Docker."""
