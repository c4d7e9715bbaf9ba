"""Asking workers whether they are busy, and keeping what they said."""
