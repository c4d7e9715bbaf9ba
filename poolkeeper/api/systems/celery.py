"""A WorkerRegistry's `spec.celery`."""

from pydantic import Field

from poolkeeper.api.model import with_rules
from poolkeeper.api.systems import base
from poolkeeper.api.systems.base import HOST, REDIS_KEYS, Reference, Sentinel, Settings


class CeleryRegistry(Settings):
    """The Redis or RabbitMQ broker of Celery workers that have remote control on."""

    model_config = with_rules(
        (
            "!has(self.keyPrefix) || self.url.startsWith('redis')",
            "keyPrefix needs a redis:// or rediss:// url",
        ),
        (
            "!has(self.separator) || self.url.startsWith('redis')",
            "separator needs a redis:// or rediss:// url",
        ),
        (
            "!has(self.sentinel) || self.url.startsWith('redis')",
            "sentinel needs a redis:// or rediss:// url",
        ),
    )

    secret_keys = REDIS_KEYS

    url: str = Field(
        max_length=300,
        json_schema_extra=base.matching(
            f"^(rediss?://{HOST}(:[0-9]{{1,5}})?(/[0-9]{{0,5}})?"
            f"|amqps?://{HOST}(:[0-9]{{1,5}})?(/[-A-Za-z0-9._~%/]*)?)$",
            "redis://HOST:PORT/DB or amqp://HOST:PORT/VHOST, or rediss:// or amqps:// for TLS;"
            " put a username and password in the Secret",
        ),
    )
    """redis://HOST:PORT/DB or amqp://HOST:PORT/VHOST, or rediss:// or amqps:// for TLS."""

    sentinel: Sentinel | None = None

    key_prefix: str | None = Field(None, min_length=1, max_length=100)
    """On Redis, the global_keyprefix of the workers' broker_transport_options."""

    separator: str | None = Field(None, min_length=1, max_length=20)
    """On Redis, the sep of the workers' broker_transport_options, if they set one."""

    secret_ref: Reference | None = None
    """A Secret with any of password, username, ca.crt, and tls.crt with tls.key."""
