"""Recognising Deployments of Celery, Sidekiq and RQ workers. Start at `registry.py`."""
