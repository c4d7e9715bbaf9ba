"""Takes jobs from a queue, and serves a busy probe and a stop endpoint.

The queue is the Redis list `renders`, and a job is NAME:SECONDS. Each job notes its start and its
end in two more lists.
"""

import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from redis import Redis

busy, stopped, terminated = threading.Event(), threading.Event(), threading.Event()
fetching = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/busy":
            self._reply(b"true" if busy.is_set() else b"false")
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        if self.path == "/stop":
            stopped.set()
            with fetching:  # A fetch that is under way may still bring a job.
                self._reply(b"")
        else:
            self.send_error(404)

    def _reply(self, body: bytes) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """A drain asks twice a second, which would flood the log."""


class Server(ThreadingTCPServer):
    """Unlike HTTPServer, this looks up no name in DNS when it starts."""

    allow_reuse_address = daemon_threads = True


def fetch(redis: Redis) -> str | None:
    with fetching:
        if stopped.is_set() or not (found := redis.blpop("renders", timeout=1)):
            return None
        busy.set()
        return found[1]


def render(redis: Redis, job: str) -> None:
    name, _, seconds = job.partition(":")
    redis.rpush("started", name)
    time.sleep(int(seconds) if seconds.isdecimal() else 0)
    redis.rpush("done", name)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    server = Server((os.environ["POD_IP"], 8080), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    redis = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
    while not (stopped.is_set() or terminated.is_set()):
        if job := fetch(redis):
            render(redis, job)
        busy.clear()
    # A stopped worker waits for SIGTERM. If it exited, its container would be started again.
    terminated.wait()


if __name__ == "__main__":
    main()
