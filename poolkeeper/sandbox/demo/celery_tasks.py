"""An ordinary Celery application, which knows nothing of Poolkeeper."""

import os
import time

from celery import Celery
from redis import Redis

app = Celery()


def render(job: str, seconds: int) -> None:
    progress = Redis.from_url(os.environ["CELERY_BROKER_URL"])
    progress.hset("started", job, os.environ["HOSTNAME"])
    time.sleep(seconds)
    progress.hset("finished", job, os.environ["HOSTNAME"])


app.task(render, name="render")
