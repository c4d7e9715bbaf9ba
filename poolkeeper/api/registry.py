"""The WorkerRegistry resource."""

from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AwareDatetime, Field, model_validator

from poolkeeper.api.abandoned import Abandoned
from poolkeeper.api.model import Model, rules

# The keys that are read from a registry's Secrets.
CA_CERT, CLIENT_CERT, CLIENT_KEY, API_KEY = "ca.crt", "tls.crt", "tls.key", "api-key"
USERNAME, PASSWORD, TOKEN = "username", "password", "token"
GITHUB_TOKEN, GITHUB_WEBHOOK_SECRET = "github_token", "github_webhook_secret_token"
GITHUB_APP = ("github_app_id", "github_app_installation_id", "github_app_private_key")
TEMPORAL_KEYS = frozenset({CA_CERT, CLIENT_CERT, CLIENT_KEY, API_KEY})
KEYS = TEMPORAL_KEYS | {USERNAME, PASSWORD, TOKEN, GITHUB_TOKEN, GITHUB_WEBHOOK_SECRET, *GITHUB_APP}

MAX_QUEUED_JOBS = 2000

_HOST = r"([A-Za-z0-9._-]+|\\[[0-9A-Fa-f:]+\\])"
_HTTP = f"^https?://{_HOST}(:[0-9]{{1,5}})?"
_PATH = "(/[-A-Za-z0-9._~%]*)*$"
_NAME = "[-A-Za-z0-9._]+"


class RegistryType(StrEnum):
    WORKERS = "workers"
    """Worker objects, which need no WorkerRegistry."""
    REDIS = "redis"
    HTTP = "http"
    GITHUB = "github"
    TEMPORAL = "temporal"


def _matching(pattern: str, expected: str) -> dict[str, Any]:
    return rules((f"self.matches('{pattern}')", f"must be {expected}"))


def _fixed_url(pattern: str, expected: str) -> dict[str, Any]:
    """Another store would know nothing of the claims, and every worker would look idle there."""
    return rules(
        (f"self.matches('{pattern}')", f"must be {expected}"),
        ("self == oldSelf", "url cannot change; make a new registry, and new pools"),
    )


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
        json_schema_extra=_matching(f"^{_HOST}:[0-9]{{1,5}}$", "HOST:PORT, without a scheme"),
    )
    """The frontend's HOST:PORT, which both the operator and the pods must reach."""

    namespace: str = Field("default", max_length=255, pattern=r"^[A-Za-z0-9][-A-Za-z0-9._]*$")
    """The Temporal namespace."""

    secret_ref: Reference | None = None
    """A Secret with any of ca.crt, tls.crt with tls.key, and api-key. It is reread when it
    changes."""

    tls: Tls | None = None
    """TLS settings. With these, or with a Secret, the connection uses TLS."""


class RedisRegistry(Model):
    """A Redis or Valkey server, in which a scheduler claims workers."""

    url: str = Field(
        max_length=300,
        json_schema_extra=_fixed_url(
            f"^rediss?://{_HOST}(:[0-9]{{1,5}})?(/[0-9]{{0,5}})?$",
            "redis://HOST:PORT/DB or rediss://HOST:PORT/DB; put a password in the Secret",
        ),
    )
    """redis://HOST:PORT/DB, or rediss:// for TLS. It cannot change."""

    key_prefix: str = Field(
        "poolkeeper",
        max_length=100,
        pattern=r"^[-A-Za-z0-9_.:]+$",
        json_schema_extra=rules(("self == oldSelf", "keyPrefix cannot change")),
    )
    """What every key starts with. It cannot change."""

    secret_ref: Reference | None = None
    """A Secret with any of password, username, ca.crt, and tls.crt with tls.key."""


class HttpRegistry(Model):
    """A scheduler of your own, behind Poolkeeper's registry API."""

    url: str = Field(
        max_length=1000,
        json_schema_extra=_fixed_url(
            _HTTP + _PATH, "an http or https URL without credentials, query or fragment"
        ),
    )
    """The URL of its collection of workers. It cannot change."""

    secret_ref: Reference | None = None
    """A Secret with token, which is sent as a bearer token, and optionally ca.crt."""


class Webhook(Model):
    """Learn of queued jobs from GitHub's workflow_job webhooks."""

    secret_ref: Reference
    """A Secret with github_webhook_secret_token, with which deliveries are signed."""


class Poll(Model):
    """Learn of queued jobs by asking GitHub."""

    repositories: list[Annotated[str, Field(max_length=140, pattern=f"^({_NAME}/)?{_NAME}$")]] = (
        Field(min_length=1, max_length=100)
    )
    """Each as OWNER/NAME, or as NAME if its owner is the one in the url."""


class GitHubRegistry(Model):
    """A repository, organisation or enterprise that gives GitHub Actions jobs to runners."""

    url: str = Field(
        max_length=500,
        json_schema_extra=_fixed_url(
            f"{_HTTP}/{_NAME}(/{_NAME})?/?$",
            "https://HOST/ORG, https://HOST/OWNER/REPO or https://HOST/enterprises/NAME",
        ),
    )
    """https://github.com/ORG, /OWNER/REPO or /enterprises/NAME, or the same on your own server.
    It cannot change."""

    api_url: str | None = Field(
        None,
        max_length=500,
        json_schema_extra=_matching(
            _HTTP + _PATH, "an http or https URL without credentials, query or fragment"
        ),
    )
    """The REST API's root, if it is not where GitHub puts it for that host."""

    secret_ref: Reference
    """A Secret with github_token, or with github_app_id, github_app_installation_id and
    github_app_private_key; and optionally ca.crt."""

    webhook: Webhook | None = None
    """Learn of queued jobs from GitHub's workflow_job webhooks."""

    poll: Poll | None = None
    """Learn of queued jobs by asking GitHub."""


_TYPES = ("redis", "http", "github", "temporal")


class RegistrySpec(Model):
    """Where workers get their work: exactly one of these, for good."""

    model_config = Model.model_config | {
        "json_schema_extra": rules(
            (
                f"[{', '.join(f'has(self.{t})' for t in _TYPES)}].exists_one(given, given)",
                "give exactly one of redis, http, github and temporal",
            ),
            (
                " && ".join(f"has(self.{t}) == has(oldSelf.{t})" for t in _TYPES),
                "a registry's type cannot change; make a new one",
            ),
        )
    }

    redis: RedisRegistry | None = None
    """A Redis or Valkey server, in which a scheduler claims workers."""

    http: HttpRegistry | None = None
    """A scheduler of your own, behind Poolkeeper's registry API."""

    github: GitHubRegistry | None = None
    """A repository, organisation or enterprise that gives GitHub Actions jobs to runners."""

    temporal: TemporalRegistry | None = None
    """A Temporal namespace, whose Worker Versioning routes work to a pool's versions."""

    @model_validator(mode="after")
    def _has_known_type(self) -> Self:
        """A newer CRD may offer a type that this release does not know."""
        if not any(getattr(self, name) for name in _TYPES):
            raise ValueError(f"give one of {', '.join(_TYPES)}")
        return self

    @property
    def type(self) -> RegistryType:
        return RegistryType(next(name for name in _TYPES if getattr(self, name)))

    @property
    def secret_name(self) -> str | None:
        """The Secret with the credentials."""
        reference: Reference | None = getattr(self, self.type).secret_ref
        return reference.name if reference else None


class QueuedJob(Model):
    """A GitHub Actions job that waits for a runner."""

    repository: str
    """Its OWNER/NAME."""

    labels: list[str] = Field([])
    """What its runs-on asks for."""

    since: AwareDatetime
    """When it was first heard of."""


class RegistryStatus(Model):
    """What one replica of the operator has learnt, for all to see."""

    queued_jobs: dict[str, QueuedJob] = Field({})
    """The jobs that wait for a runner, by ID."""

    rate_limited_until: AwareDatetime | None = None
    """Until when GitHub is not called."""

    demand_error: str | None = None
    """Why queued jobs cannot be learnt of or checked."""

    abandoned: dict[str, Abandoned] = Field({})
    """What each pool that gave up on it is known to have left there."""


class WorkerRegistry(Model):
    """Where the workers of the pools that name it get their work."""

    spec: RegistrySpec
    """Where workers get their work: exactly one of these, for good."""

    status: RegistryStatus | None = None
    """What one replica of the operator has learnt, for all to see."""
