"""A WorkerRegistry's `spec.http`."""

from pydantic import Field

from poolkeeper.api.systems.base import HTTP_URL, TLS_KEYS, Reference, Settings, fixed_url

TOKEN = "token"


class HttpRegistry(Settings):
    """A scheduler of your own, behind Poolkeeper's registry API."""

    secret_keys = (TOKEN, *TLS_KEYS)

    url: str = Field(
        max_length=1000,
        json_schema_extra=fixed_url(
            HTTP_URL, "an http or https URL without credentials, query or fragment"
        ),
    )
    """The URL of the scheduler's collection of workers. The URL cannot change."""

    secret_ref: Reference | None = None
    """A Secret with token, which is sent as a bearer token, and optionally ca.crt."""
