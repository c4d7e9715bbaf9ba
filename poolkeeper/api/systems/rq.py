"""A WorkerRegistry's `spec.rq`."""

from poolkeeper.api.systems.base import RedisSettings


class RqRegistry(RedisSettings):
    """The Redis or Valkey server of RQ workers."""
