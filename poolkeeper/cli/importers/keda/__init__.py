"""Turning a KEDA ScaledObject into `spec.autoscale`. Start at `scaled_object.py`."""
