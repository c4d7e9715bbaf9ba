"""Recognises a Celery worker, including Airflow's."""

from poolkeeper.cli.importers.queues.commands import Command
from poolkeeper.cli.importers.queues.environment import HOSTNAME, POD_NAME
from poolkeeper.cli.importers.queues.worker import (
    REDIS_SCHEMES,
    Worker,
    from_option,
    from_variables,
)

_SCHEMES = REDIS_SCHEMES | {
    "amqp": "amqp",
    "amqps": "amqps",
    "pyamqp": "amqp",
    "librabbitmq": "amqp",
}
_VALUED = "-A --app -b --broker --result-backend --loader --config --workdir -l --loglevel"
_READ = ("CELERY_BROKER_URL", "AIRFLOW__CELERY__BROKER_URL")
_CUSTOMARY = ("CELERY_BROKER", "BROKER_URL", "REDIS_URL")


def recognise(command: Command) -> Worker | None:
    if command.program == "celery" and command.subcommand(_VALUED) == "worker":
        node = command.option("-n", "--hostname")
    elif command.program == "airflow" and command.arguments[:2] == ["celery", "worker"]:
        node = command.option("-H", "--celery-hostname")
    else:
        return None
    broker = (
        from_variables(command, "CELERY_BROKER_READ_URL")
        or from_option(command, "-b", "--broker")
        or from_variables(command, *_READ)
        or from_variables(command, *_CUSTOMARY, is_guess=True)
    )
    # Celery reads a name without @ as the host, and fills in an empty host.
    host = ((node or "").split("@", 1)[-1] or "%h").rpartition("@")[2]
    problems = []
    if host not in ("%h", "%n", HOSTNAME, POD_NAME):
        problems.append(
            "the worker's node name does not end in @ and the pod's name, so Poolkeeper cannot"
            " tell whether the pod is busy; give the worker a name such as NAME@%h"
        )
    return Worker("celery", _SCHEMES, broker, problems, uses_hostname=host != POD_NAME)
