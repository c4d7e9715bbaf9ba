"""Sidekiq processes, which report to Redis and take signals from it."""
