"""Importing the resources of temporal-worker-controller."""
