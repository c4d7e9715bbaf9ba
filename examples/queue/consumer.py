"""Takes long jobs from a queue, and holds a claim on its own Worker object during each.

The queue is the Redis list `jobs`, and a job is NAME:SECONDS. Any other queue that can take a
message back works too: only `main` depends on the kind of queue.
"""

import os
import signal
import threading
import time

from kubernetes import client, config
from redis import Redis
from urllib3.exceptions import HTTPError

WORKER_ID = os.environ["POOLKEEPER_WORKER_ID"]
OWN_WORKER = ("poolkeeper.dev", "v1alpha1", os.environ["NAMESPACE"], "workers", WORKER_ID)


class OwnWorker:
    def __init__(self) -> None:
        config.load_config()
        self._api = client.CustomObjectsApi()

    def is_active(self) -> bool:
        try:
            worker = self._api.get_namespaced_custom_object(*OWN_WORKER, _request_timeout=10)
        except (client.ApiException, HTTPError) as error:
            if getattr(error, "status", None) != 404:  # 404 is normal until the pod is Ready.
                print(f"cannot read my Worker: {error}", flush=True)
            return False
        return worker["spec"]["state"] == "Active"

    def set_claims(self, *claims: str) -> bool:
        """Return False if the worker is being drained. A merge patch is safe because nobody else
        claims this worker. The patch is repeated until the API server gives a definite answer."""
        patch = {"spec": {"claims": list(claims)}}
        while True:
            try:
                self._api.patch_namespaced_custom_object(*OWN_WORKER, patch, _request_timeout=10)
                return True
            except (client.ApiException, HTTPError) as error:
                if getattr(error, "status", None) in (404, 422):
                    return False
                print(f"cannot write my claims: {error}", flush=True)
                time.sleep(1)


def work(job: str) -> None:
    seconds = job.rpartition(":")[2]
    time.sleep(int(seconds) if seconds.isdecimal() else 0)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    queue = Redis.from_url(
        os.environ["VALKEY_URL"], password=os.environ.get("VALKEY_PASSWORD"), decode_responses=True
    )
    me, taken = OwnWorker(), f"jobs:taken:{WORKER_ID}"
    active = False
    # A drained worker waits for SIGTERM. If it exited, its container would be started again.
    while not stopping.is_set():
        if not active:
            if not (active := me.is_active()):
                stopping.wait(1)
        elif job := queue.blmove("jobs", taken, timeout=1):
            if active := not stopping.is_set() and me.set_claims("job"):
                print(f"started {job}", flush=True)
                work(job)
                queue.lmove(taken, "jobs:done", "RIGHT", "RIGHT")
                me.set_claims()
            else:
                queue.lmove(taken, "jobs", "RIGHT", "LEFT")


if __name__ == "__main__":
    main()
