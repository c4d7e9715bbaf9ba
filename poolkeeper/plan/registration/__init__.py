"""Keeping a registry's records in step with the pods."""
