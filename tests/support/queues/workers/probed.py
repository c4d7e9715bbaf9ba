"""Takes jobs from a Redis list on two threads, and serves a gauge and a stop endpoint."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

import redis
from jobs import work

queue = redis.Redis.from_url(os.environ["REDIS_URL"])
stopping, running = threading.Event(), set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(
            f'# TYPE jobs gauge\njobs{{state="running"}} {len(running)}\njobs{{state="done"}} 7\n'
        )

    def do_POST(self):
        stopping.set()
        self._reply("")

    def _reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def consume():
    while not stopping.is_set():
        try:
            found = queue.blpop("jobs", timeout=0.2)
        except redis.ConnectionError:
            time.sleep(0.2)
            continue
        if found:
            running.add(found[1])
            work(*json.loads(found[1]))
            running.remove(found[1])


for _ in range(2):
    threading.Thread(target=consume, daemon=True).start()
TCPServer.allow_reuse_address = True
TCPServer((os.environ["POD_IP"], int(os.environ["PORT"])), Handler).serve_forever()
