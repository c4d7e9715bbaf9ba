"""The Kubernetes client, and the credentials with which it connects to a cluster."""
