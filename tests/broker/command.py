"""The real `thumbtrio broker`, and stock clients for it."""

import json
import os
import queue
import re
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
import requests
import sseclient

from tests.peers import wire
from tests.support import PATIENCE, THUMBTRIO, eventually

OCCURRED = 1_700_000_000
FREE_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]


def command(store, *flags):
    return [*THUMBTRIO, "broker", "--store", str(store), *FREE_PORTS, *flags]


class BrokerProcess:
    """`ca` is a PEM file, for a broker that speaks TLS."""

    def __init__(self, store, *flags, environment=(), ca=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command(store, *flags), stderr=self._log, env=os.environ | dict(environment)
        )
        ready = eventually(
            lambda: re.search(r"gRPC on (\S+), REST on (\S+)\n", self.log) or self.process.poll()
        )
        assert self.process.returncode is None, self.log
        self.address, self.url = ready.groups()
        self.api = f"{self.url}/api/v1beta"
        self.web = requests.Session()
        self.web.trust_env = False
        if ca:
            self.web.verify = str(ca)
            trust = grpc.ssl_channel_credentials(Path(ca).read_bytes())
            self.channel = grpc.secure_channel(self.address, trust)
        else:
            self.channel = grpc.insecure_channel(self.address)
        self.publisher = wire.stub(self.channel, wire.PUBLISHER)
        self.consumer = wire.stub(self.channel, wire.CONSUMER)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.channel.close()
        self.web.close()
        with self._log:
            assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def rest(self, method, path, **options):
        return self.web.request(method, self.api + path, timeout=PATIENCE, **options)

    def curl(self, path, *arguments):
        """The status and the JSON of the reply."""
        run = ["curl", "-sS", "--noproxy", "*", "-w", "\n%{http_code}", self.api + path, *arguments]
        body, _, status = subprocess.check_output(run, timeout=PATIENCE).rpartition(b"\n")
        return int(status), json.loads(body)

    def publish(self, event_type, *names, resource="/r", **options):
        events = [event(event_type, {"name": name}, resource) for name in names]
        results = self.publisher.BatchPublishEvents({"events": events}, **options).results
        assert [result.success for result in results] == [True] * len(names)

    def queue(self, **options):
        """A new durable queue. It takes the events whose type is its id."""
        name = unique()
        self.consumer.CreateDurableQueue(
            {"queue_id": name, "filter_groups": [group(name)]}, **options
        )
        return name

    def call(self, method, opening, **options):
        return Call(getattr(self.consumer, method), opening, **options)

    def with_acks(self, queue_id, **options):
        return self.call("ConsumeDurableEventsWithAcks", {"queue_id": queue_id}, **options)

    @contextmanager
    def sse(self, path, headers=None, **query):
        """Yields an iterator of (name, data), one for each frame."""
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in query.items()}
        with self.rest("GET", path, params=texts, headers=headers, stream=True) as response:
            assert response.status_code == 200, response.text
            frames = sseclient.SSEClient(response).events()
            yield ((frame.event, json.loads(frame.data)) for frame in frames)

    def wait_no_streams(self):
        eventually(lambda: not self.rest("GET", "/metrics/channel-pool").json()["channels_in_use"])


class Call:
    """A bidirectional call, which is cancelled on leaving its block."""

    def __init__(self, method, opening, **options):
        self._requests = queue.SimpleQueue()
        self._requests.put(opening)
        self.responses = method(iter(self._requests.get, None), timeout=PATIENCE, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.responses.cancel()
        self.half_close()

    def __iter__(self):
        return self.responses

    def __next__(self):
        return next(self.responses)

    def send(self, **request):
        self._requests.put(request)

    def half_close(self):
        self._requests.put(None)


@contextmanager
def refused(code, naming=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert naming in caught.value.details()


def unique():
    return f"t{uuid.uuid4().hex}"


def event(event_type, message, resource="/r"):
    return {
        "event_type": event_type,
        "message": message,
        "occurred_at": {"seconds": OCCURRED},
        "resource": {"resource_id": resource},
    }


def rest_event(event_type, message, resource="/r"):
    return event(event_type, message, resource) | {"occurred_at": "2023-11-14T22:13:20Z"}


def group(event_type, prefix="/", filter_type=3):
    """REST and gRPC both take a filter type by its number."""
    return {
        "event_type": event_type,
        "filters": [{"filter_type": filter_type, "resource_id": prefix}],
    }


def name_in(item):
    """The name in a gRPC response or an SSE frame."""
    if isinstance(item, tuple):
        assert item[0] == "event", item
        return item[1]["message"]["name"]
    [only] = item.events
    return only.message["name"]


def wait_for(name, stream):
    """Skip repeats, which a stream with no acks may send after a reconnect."""
    seen = []
    while name not in seen:
        seen.append(name_in(next(stream)))
    return seen
