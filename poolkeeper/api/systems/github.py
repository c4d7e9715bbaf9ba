"""A WorkerRegistry's `spec.github`."""

from typing import Annotated

from pydantic import Field

from poolkeeper.api.model import Model
from poolkeeper.api.systems import base
from poolkeeper.api.systems.base import CA_CERT, Reference, Runners, Settings

GITHUB_TOKEN, GITHUB_WEBHOOK_SECRET = "github_token", "github_webhook_secret_token"
GITHUB_APP = ("github_app_id", "github_app_installation_id", "github_app_private_key")

RUNNERS = Runners(
    "ACTIONS_RUNNER_INPUT_JITCONFIG",
    default_labels=("self-hosted",),
    outdated_variable="ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE",
    outdated_exit_code=7,
    pod_name_variable="ACTIONS_RUNNER_POD_NAME",
)

_NAME = "[-A-Za-z0-9._]+"


class Webhook(Model):
    """Learn of queued jobs from GitHub's workflow_job webhooks."""

    secret_ref: Reference
    """A Secret with github_webhook_secret_token, with which deliveries are signed."""


class Poll(Model):
    """Learn of queued jobs by asking GitHub."""

    repositories: list[Annotated[str, Field(max_length=140, pattern=f"^({_NAME}/)?{_NAME}$")]] = (
        Field(min_length=1, max_length=100)
    )
    """Each repository as OWNER/NAME, or as NAME if its owner is the one in the url."""


class GitHubRegistry(Settings):
    """A repository, organisation or enterprise that gives GitHub Actions jobs to runners."""

    secret_keys = (GITHUB_TOKEN, GITHUB_WEBHOOK_SECRET, *GITHUB_APP, CA_CERT)

    url: str = Field(
        max_length=500,
        json_schema_extra=base.fixed_url(
            f"{base.HTTP_ORIGIN}/{_NAME}(/{_NAME})?/?$",
            "https://HOST/ORG, https://HOST/OWNER/REPO or https://HOST/enterprises/NAME",
        ),
    )
    """https://github.com/ORG, /OWNER/REPO or /enterprises/NAME, or the same on your own server.
    The URL cannot change."""

    api_url: str | None = Field(
        None,
        max_length=500,
        json_schema_extra=base.matching(
            base.HTTP_URL, "an http or https URL without credentials, query or fragment"
        ),
    )
    """The REST API's root, if it is not where GitHub puts it for that host."""

    secret_ref: Reference
    """A Secret with github_token, or with github_app_id, github_app_installation_id and
    github_app_private_key; and optionally ca.crt."""

    webhook: Webhook | None = None

    poll: Poll | None = None

    @property
    def reports_demand(self) -> bool:
        return bool(self.webhook or self.poll)

    @property
    def webhook_secret(self) -> tuple[str, str] | None:
        return (self.webhook.secret_ref.name, GITHUB_WEBHOOK_SECRET) if self.webhook else None
