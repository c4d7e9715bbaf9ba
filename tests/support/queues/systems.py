"""For each system: its broker, its workers' container, and how to send it a job."""

import json
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
import redis

from poolkeeper.sandbox.node import hostnames

WORKERS = Path(__file__).with_name("workers")
CONCURRENCY = 2


@dataclass
class Broker:
    url: str
    secret: dict
    service: object

    @classmethod
    def valkey(cls, stack, *, empty=True):
        # Database 0 belongs to the tests of the Redis registry.
        broker = cls(
            stack.valkey_url.removesuffix("0") + "1",
            {"password": stack.valkey_password},
            stack.valkey,
        )
        if empty:
            with broker.redis() as client:
                client.flushdb()
        return broker

    @classmethod
    def rabbitmq(cls, stack):
        server = stack.start_rabbitmq()
        secret = {"username": server.username, "password": server.password}
        return cls(server.url, secret, server.service)

    @property
    def login_url(self):
        login = f"{self.secret.get('username', '')}:{self.secret['password']}"
        return self.url.replace("://", f"://{login}@")

    def redis(self):
        return redis.Redis.from_url(self.login_url)


class System:
    registry_type = None
    queues = ("default",)

    def __init__(self, broker):
        self.broker, self.drain = broker, {}

    def template(self, tag="v1"):
        """A job that lasts three seconds outlasts this grace period."""
        if not hostnames.supported():
            pytest.skip("needs namespaces, to give each pod its hostname")
        variables = {"PYTHONPATH": str(WORKERS), **self.variables()}
        env = [{"name": name, "value": value} for name, value in variables.items()]
        env.append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
        container = {
            "name": "worker",
            "image": f"worker:{tag}",
            "command": self.command(),
            "env": env,
        }
        return {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}}

    def variables(self):
        return {"REDIS_URL": self.broker.login_url, "RQ_REDIS_URL": self.broker.login_url}


class Celery(System):
    registry_type = "celery"

    def __init__(self, broker, pool="prefork", *options):
        super().__init__(broker)
        self.queues, self._options = (
            [f"{uuid.uuid4()}-{n}" for n in "ab"],
            [f"--pool={pool}", *options],
        )
        self._sent, self.prefetch, self.transport_options = 0, 2, {}

    def command(self):
        options = f"--concurrency={CONCURRENCY}", f"--queues={','.join(self.queues)}"
        return [
            "celery",
            "--app=celery_app",
            "worker",
            f"--prefetch-multiplier={self.prefetch}",
            *options,
            *self._options,
        ]

    def variables(self):
        return {"CELERY_BROKER_URL": self.broker.login_url}

    def send(self, job, **options):
        """Timed jobs alternate between the queues, and every third has an ETA."""
        import celery

        self._sent += 1
        usual = {"countdown": 1 if job[2] and self._sent % 3 == 0 else None}
        usual["queue"] = self.queues[self._sent % len(self.queues)]
        with (
            celery.Celery(broker=self.broker.login_url) as app,
            app.connection(transport_options=self.transport_options) as connection,
        ):
            app.send_task("work", job, connection=connection, **usual | options)


class Sidekiq(System):
    registry_type = "sidekiq"

    def command(self):
        if (program := shutil.which("sidekiq")) is None:
            pytest.skip("needs sidekiq on PATH")
        return [program, f"--concurrency={CONCURRENCY}", f"--require={WORKERS / 'sidekiq_app.rb'}"]

    def send(self, job):
        message = {"class": "Work", "args": job, "queue": "default", "jid": uuid.uuid4().hex}
        with self.broker.redis() as client:
            client.lpush("queue:default", json.dumps(message))


class Rq(System):
    registry_type = "rq"

    def command(self):
        return ["rq", "worker"]

    def template(self, tag="v1"):
        """An RQ worker runs one job at a time, so the pod has several."""
        template = super().template(tag)
        (container,) = template["spec"]["containers"]
        containers = [container | {"name": f"worker-{n}"} for n in range(CONCURRENCY)]
        return {"spec": template["spec"] | {"containers": containers}}

    def send(self, job):
        import rq

        with self.broker.redis() as client:
            rq.Queue(connection=client).enqueue("jobs.work", *job)


class Probed(System):
    queues = ("jobs",)

    def __init__(self, broker, port):
        super().__init__(broker)
        self._port = port
        self.drain = {
            "busyProbe": {"port": port, "path": "/metrics", "metric": 'jobs{state="running"}'},
            "stopIntake": {"port": port, "path": "/stop"},
        }

    def command(self):
        return ["python", str(WORKERS / "probed.py")]

    def variables(self):
        return super().variables() | {"PORT": str(self._port)}

    def send(self, job):
        with self.broker.redis() as client:
            client.rpush("jobs", json.dumps(job))


class TemporalWorkers(System):
    def __init__(self, queue):
        super().__init__(None)
        self.queue = queue

    def command(self):
        return ["python", str(WORKERS / "temporal_app.py")]

    def variables(self):
        return {"TASK_QUEUE": self.queue}
