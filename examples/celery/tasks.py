"""An ordinary Celery application. Its task notes its start and its end in two Redis lists."""

import os
import time

from celery import Celery
from redis import Redis

app = Celery()  # Celery reads CELERY_BROKER_URL itself.


@app.task
def render(name: str, seconds: float) -> None:
    with Redis.from_url(os.environ["CELERY_BROKER_URL"]) as redis:
        redis.rpush("started", name)
        time.sleep(seconds)
        redis.rpush("done", name)
