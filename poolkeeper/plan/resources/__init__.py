"""Rendering a pool's Kubernetes objects, and deciding which to apply or prune."""
