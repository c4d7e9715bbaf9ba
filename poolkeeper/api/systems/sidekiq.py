"""A WorkerRegistry's `spec.sidekiq`."""

from poolkeeper.api.systems.base import RedisSettings


class SidekiqRegistry(RedisSettings):
    """The Redis or Valkey server of Sidekiq processes."""
