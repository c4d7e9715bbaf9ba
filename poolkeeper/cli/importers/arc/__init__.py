"""Importing the resources and Helm values of Actions Runner Controller (ARC)."""
