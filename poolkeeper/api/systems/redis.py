"""A WorkerRegistry's `spec.redis`."""

from pydantic import Field

from poolkeeper.api.model import rules, with_rules
from poolkeeper.api.systems import base
from poolkeeper.api.systems.base import REDIS_KEYS, Reference, Sentinel, Settings


class RedisRegistry(Settings):
    """A Redis or Valkey server, in which a scheduler claims workers."""

    model_config = with_rules(
        (
            "!has(oldSelf.sentinel) || has(self.sentinel)"
            " && self.sentinel.masterName == oldSelf.sentinel.masterName",
            "sentinel.masterName cannot change; make a new registry, and new pools",
        )
    )

    secret_keys = REDIS_KEYS

    url: str = Field(max_length=300, json_schema_extra=base.fixed_url(*base.REDIS_URL))
    """redis://HOST:PORT/DB, or rediss:// for TLS. The URL cannot change."""

    sentinel: Sentinel | None = None

    key_prefix: str = Field(
        "poolkeeper",
        max_length=100,
        pattern=r"^[-A-Za-z0-9_.:]+$",
        json_schema_extra=rules(("self == oldSelf", "keyPrefix cannot change")),
    )
    """The start of every key. The prefix cannot change."""

    secret_ref: Reference | None = None
    """A Secret with any of password, username, ca.crt, and tls.crt with tls.key."""
