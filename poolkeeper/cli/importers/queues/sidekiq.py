"""Recognises a Sidekiq process."""

from poolkeeper.cli.importers.queues.commands import Command
from poolkeeper.cli.importers.queues.worker import REDIS_SCHEMES, Setting, Worker, from_variables


def recognise(command: Command) -> Worker | None:
    if command.program not in ("sidekiq", "sidekiqswarm"):
        return None
    return Worker("sidekiq", REDIS_SCHEMES, _broker(command))


def _broker(command: Command) -> Setting | None:
    # REDIS_PROVIDER holds the name of the variable that holds the URL.
    provider = command.environment.values.get("REDIS_PROVIDER")
    if not provider:
        return from_variables(command, "REDIS_URL")
    if provider.isidentifier():
        return from_variables(command, provider) or Setting(provider, f"$({provider})")
    return Setting("REDIS_PROVIDER", provider)
