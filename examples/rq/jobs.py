"""An ordinary RQ job, which notes its start and its end in two Redis lists."""

import time

from rq import get_current_job


def render(name: str, seconds: float) -> None:
    redis = get_current_job().connection
    redis.rpush("started", name)
    time.sleep(seconds)
    redis.rpush("done", name)
