"""The real commands as processes, and what a deployment sets for them."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.peers import wire
from tests.support import eventually, picture

ROOT = "https://storage.example/assets/"
SETTINGS = {
    "NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES": ROOT,
    "THUMBNAIL_PATH_TEMPLATE": (
        "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
    ),
    "THUMBNAIL_SIZES": "256x256,512x512",
    "THUMBNAIL_ENCODING_FORMAT": "PNG",
    "THUMBNAIL_TRANSFORM_TYPE": "FIT",
    "THUMBNAIL_CROP_STRATEGY": "SMART",
    "THUMBNAIL_QUALITY": "85",
    "THUMBNAIL_PRESERVE_ASPECT_RATIO": "true",
}
QUICK_TO_RECONNECT = {
    "RECONNECT_BASE_BACKOFF_SECONDS": "100ms",
    "MAX_RECONNECT_BACKOFF_SECONDS": "1",
}
# Whatever the shell has set stays out, but for where Python finds and caches its modules.
_INHERITED = {
    name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "COVERAGE"))
} | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/thumbtrio-bytecode",
}


def thumbnail_of(name, side=256):
    folder, _, name = (ROOT + name).rpartition("/")
    return f"{folder}/.thumbs/{side}x{side}/{name}.auto.png"


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


class Command:
    """A process in a group of its own. Leaving the block kills it, and shows its output."""

    def __init__(self, *args, environment, port=None, cwd=None, program=("-m", "thumbtrio")):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, *program, *args],
                env=_INHERITED | environment,
                cwd=cwd or self._folder.name,
                stdout=out,
                stderr=err,
                process_group=0,
            )
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port or 0}", timeout=60, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure or "PYTEST_CURRENT_TEST" in os.environ:
            print(self.stdout[-5000:], self.stderr[-5000:])
        self.http.close()
        self._folder.cleanup()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def logs(self, tag=None):
        records = [json.loads(line) for line in self.stdout.split("\n")[:-1]]
        return [record for record in records if tag in (None, record.get("tag"))]

    def status(self, path):
        assert self.process.poll() is None, f"it has exited:\n{self.stdout}{self.stderr}"
        with suppress(httpx.TransportError):
            return self.http.get(path).status_code

    def wait_status(self, path, status=200):
        eventually(lambda: self.status(path) == status)
        return self

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        (value,) = (
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )
        return value

    def signal(self, number=signal.SIGTERM):
        os.killpg(self.process.pid, number)

    def wait(self):
        return self.process.wait(120)

    def stop(self):
        self.signal()
        return self.wait()


class Deployment(ExitStack):
    """Starts commands that share one environment, as they would share a .env file."""

    def __init__(self, peers, **settings):
        super().__init__()
        self.peers = peers
        rest, rpc, health = free_ports(3)
        self.environment = {
            **peers.environment(),
            **SETTINGS,
            **QUICK_TO_RECONNECT,
            "PORT": str(rest),
            "GRPC_PORT": f"127.0.0.1:{rpc}",
            "HEALTH_PORT": str(health),
            "THUMBNAIL_SERVICE_GRPC_ENDPOINT": f"127.0.0.1:{rpc}",
            **settings,
        }
        self.channel = self.enter_context(grpc.insecure_channel(f"127.0.0.1:{rpc}"))
        self.api = wire.stub(self.channel, wire.THUMBNAIL)

    def start(self, *args, port=None, **settings):
        command = Command(*args, environment=self.environment | settings, port=port)
        return self.enter_context(command)

    def serve(self, **settings):
        return self.start("serve", port=self.environment["PORT"], **settings)

    def worker(self, **settings):
        # The reference's chart gives a worker no template.
        settings = {"THUMBNAIL_PATH_TEMPLATE": ""} | settings
        return self.start("worker", port=self.environment["HEALTH_PORT"], **settings)

    def both(self, **settings):
        commands = self.serve(**settings), self.worker(**settings)
        return [command.wait_status("/readyz") for command in commands]

    def queue(self, role):
        """Its id and its counts."""
        queues = self.peers.notification.queues()
        return next(({"id": name, **queues[name]} for name in queues if f"-{role}-" in name), None)

    def entries(self, address):
        stored = self.peers.storage.metadata(address)
        return {key: stored[key] for key in stored if key != "thumbnail_metadata"}

    def wait_thumbnails(self, name, identity):
        """Until the file has one entry for each size, both made from that version."""

        def done():
            entries = self.entries(ROOT + name).values()
            return [e["association_target"]["resource_identity"] for e in entries] == [identity] * 2

        eventually(done)

    def convert(self, name, colour="red"):
        identity = self.peers.storage.put(ROOT + name, picture(colour, (60, 40), "PNG"))
        self.wait_thumbnails(name, identity)

    def wait_idle(self):
        def idle():
            queues = self.peers.notification.queues().values()
            return not any(queue["ready"] or queue["unsettled"] for queue in queues)

        eventually(idle)
