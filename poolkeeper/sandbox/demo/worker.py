"""The demo's worker process. A claim `NAME:SECONDS` is a job: it works that long, then releases it.

The module uses only the standard library, so that the process starts at once.
"""

import json
import os
import signal
import ssl
import threading
import time
from pathlib import Path
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener


class OwnRecord:
    def __init__(self) -> None:
        config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        cluster = config["clusters"][0]["cluster"]
        namespace = config["contexts"][0]["context"]["namespace"]
        workers = f"apis/poolkeeper.dev/v1alpha1/namespaces/{namespace}/workers"
        self._url = f"{cluster['server']}/{workers}/{os.environ['POOLKEEPER_WORKER_ID']}"
        self._headers = {
            "Authorization": f"Bearer {config['users'][0]['user']['token']}",
            "Content-Type": "application/json-patch+json",
        }
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._opener = build_opener(ProxyHandler({}), HTTPSHandler(context=trust))

    def claims(self) -> list[str]:
        try:
            return list(self._call("GET", None)["spec"]["claims"])
        except OSError:  # The worker is not registered yet, or has been deregistered.
            return []

    def release(self, claim: str) -> None:
        path = "/spec/claims/0"
        patch = [{"op": "test", "path": path, "value": claim}, {"op": "remove", "path": path}]
        self._call("PATCH", json.dumps(patch).encode())

    def _call(self, method: str, body: bytes | None) -> Any:
        with self._opener.open(Request(self._url, body, self._headers, method=method)) as reply:
            return json.load(reply)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    record = OwnRecord()
    while (claims := record.claims()) or not stopping.is_set():
        if claims:
            seconds = claims[0].rpartition(":")[2]
            time.sleep(int(seconds) if seconds.isdecimal() else 10)
            record.release(claims[0])
        else:
            time.sleep(0.1)


if __name__ == "__main__":
    main()
