"""What a worker's command says about it."""

from dataclasses import dataclass, field

from poolkeeper.cli.importers.queues.commands import Command

REDIS_SCHEMES = {"redis": "redis", "rediss": "rediss"}


@dataclass(frozen=True)
class Setting:
    """The broker's URL, as the worker is given it."""

    name: str
    """The option or variable that holds the URL."""
    url: str
    is_guess: bool = False
    """Whether only the application's own code would read this variable."""


@dataclass(frozen=True)
class Worker:
    system: str
    """The system's field in a WorkerRegistry's spec."""
    schemes: dict[str, str]
    """The registry's URL scheme for each one that the worker's URL may have."""
    broker: Setting | None
    problems: list[str] = field(default_factory=list)
    """What must change in the command, for the worker's jobs to be protected."""
    uses_hostname: bool = True


def from_option(command: Command, short: str, long: str) -> Setting | None:
    url = command.option(short, long)
    return Setting(long, url) if url else None


def from_variables(command: Command, *names: str, is_guess: bool = False) -> Setting | None:
    values = command.environment.values
    return next((Setting(name, values[name], is_guess) for name in names if values.get(name)), None)
