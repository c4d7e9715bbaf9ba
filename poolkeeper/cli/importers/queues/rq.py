"""Recognises an RQ worker, including django-rq's."""

from poolkeeper.cli.importers.queues.commands import Command
from poolkeeper.cli.importers.queues.worker import (
    REDIS_SCHEMES,
    Setting,
    Worker,
    from_option,
    from_variables,
)

_DJANGO = ("manage.py", "django-admin", "django")
_SUBCOMMANDS = {
    **dict.fromkeys(("rq", "rq.cli"), ("worker", "worker-pool")),
    **dict.fromkeys(_DJANGO, ("rqworker", "rqworker-pool")),
}


def recognise(command: Command) -> Worker | None:
    subcommands = _SUBCOMMANDS.get(command.program, ())
    if command.program != "rqworker" and command.subcommand() not in subcommands:
        return None
    problems = []
    if command.under_shell:
        problems.append(
            "only SIGTERM stops an RQ worker from taking jobs, and the shell that starts this one"
            " may not pass it on; start the worker with exec, without a pipe or &"
        )
    if {"-b", "--burst"}.intersection(command.arguments):
        problems.append(
            "with --burst the worker exits when its queues are empty, and its container restarts"
            " again and again; remove the option"
        )
    return Worker("rq", REDIS_SCHEMES, _broker(command), problems)


def _broker(command: Command) -> Setting | None:
    if command.program in _DJANGO:
        return from_variables(command, "RQ_REDIS_URL", "REDIS_URL", is_guess=True)
    if given := from_option(command, "-u", "--url") or from_variables(command, "RQ_REDIS_URL"):
        return given
    # With a settings module, RQ itself reads no other variable.
    if command.option("-c", "--config") or command.environment.values.get("RQ_CONFIG"):
        return from_variables(command, "REDIS_URL", is_guess=True)
    return from_variables(command, "REDIS_URL") or _from_parts(command.environment.values)


def _from_parts(values: dict[str, str]) -> Setting | None:
    if not values.get("REDIS_HOST"):
        return None
    is_tls = values.get("REDIS_SSL", "").lower() in ("y", "yes", "t", "true")
    login = ":$(REDIS_PASSWORD)@" if values.get("REDIS_PASSWORD") else ""
    address = f"{values['REDIS_HOST']}:{values.get('REDIS_PORT', '')}/{values.get('REDIS_DB', '')}"
    return Setting("REDIS_HOST", f"{'rediss' if is_tls else 'redis'}://{login}{address}")
