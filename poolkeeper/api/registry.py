"""The WorkerRegistry resource."""

from pydantic import Field

from poolkeeper.api.model import Model, rules

CA_CERT, CLIENT_CERT, CLIENT_KEY, API_KEY = "ca.crt", "tls.crt", "tls.key", "api-key"
KEYS = frozenset({CA_CERT, CLIENT_CERT, CLIENT_KEY, API_KEY})

_HOST_PORT = r"^([A-Za-z0-9._-]+|\\[[0-9A-Fa-f:]+\\]):[0-9]{1,5}$"


class Reference(Model):
    """An object in the same namespace."""

    name: str = Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    """Its name."""


class Tls(Model):
    """TLS settings. With these, or with a Secret, the connection uses TLS."""

    server_name: str | None = Field(None, max_length=253, pattern=r"^[A-Za-z0-9._-]+$")
    """The name to expect in the server's certificate, if not the address's host."""


class TemporalRegistry(Model):
    """A Temporal namespace, whose Worker Versioning routes work to a pool's versions."""

    address: str = Field(
        max_length=260,
        json_schema_extra=rules(
            (f"self.matches('{_HOST_PORT}')", "must be HOST:PORT, without a scheme")
        ),
    )
    """The frontend's HOST:PORT, which both the operator and the pods must reach."""

    namespace: str = Field("default", max_length=255, pattern=r"^[A-Za-z0-9][-A-Za-z0-9._]*$")
    """The Temporal namespace."""

    secret_ref: Reference | None = None
    """A Secret with any of ca.crt, tls.crt with tls.key, and api-key. It is reread when it
    changes."""

    tls: Tls | None = None
    """TLS settings. With these, or with a Secret, the connection uses TLS."""


class RegistrySpec(Model):
    """Where workers get their work."""

    temporal: TemporalRegistry
    """A Temporal namespace, whose Worker Versioning routes work to a pool's versions."""


class WorkerRegistry(Model):
    """Where the workers of the pools that name it get their work."""

    spec: RegistrySpec
    """Where workers get their work."""
