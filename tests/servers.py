"""Real Redis and Meow processes on free loopback ports, for tests and benchmarks."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    """The condition's first true value. Connection errors count as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError, ConnectionError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"still false after {seconds} s")


class Process:
    """A server that can be killed and started again on its port."""

    def __init__(self, command, port, log, env=None):
        self.command, self.port, self.log, self.env = list(map(str, command)), port, Path(log), env or {}

    def start(self, wait=True):
        env = {name: value for name, value in os.environ.items() if not name.startswith("MEOW_")} | self.env
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=env)
        return self.wait() if wait else self

    def wait(self):
        def up():
            assert self.process.poll() is None, self.log.read_text()
            return self.ready()

        try:
            until(up, 180)
        except BaseException:
            self.kill()
            raise
        return self

    def ready(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class RedisServer(Process):
    """Keeps nothing on disk, so it comes back empty."""

    def __init__(self, folder, *options, port=None):
        port = port or free_port()
        command = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", folder, *options]
        super().__init__(command, port, Path(folder, f"redis-{port}.log"))
        self.url, self.client = f"redis://127.0.0.1:{port}", redis.Redis("127.0.0.1", port)


class MeowServer(Process):
    def __init__(self, folder, model, *options, env=None):
        port = free_port()
        command = [sys.executable, "-m", "meow", "serve", model, "--port", port, "--state", Path(folder, "state")]
        super().__init__([*command, *options], port, Path(folder, f"meow-{port}.log"), env)
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120)

    def ready(self):
        return self.http.get("/readyz").is_success
