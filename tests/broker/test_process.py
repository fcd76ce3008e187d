"""The real command under a full disk, a shutdown and clients that misbehave."""

import json
import os
import re
import resource
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from tests.broker.command import BrokerProcess, command, event, group, name_in, refused
from tests.manual.pages import examples
from tests.support import PATIENCE


@pytest.mark.slow
def test_sigterm_ends_open_streams_and_keeps_their_events(tmp_path):
    with BrokerProcess(tmp_path / "db", "--auto-ack-delay", "1h") as server, ExitStack() as stack:
        queue = server.queue()
        acked = stack.enter_context(server.with_acks(queue))
        triage = stack.enter_context(server.call("ManageDeadLetteredEvents", {}))
        frames = stack.enter_context(server.sse("/events/stream", filter_groups=[group(queue)]))
        token = next(frames)[1]["reconnect_token"]
        server.publish(queue, "unsettled")
        assert name_in(next(acked)) == name_in(next(frames)) == "unsettled"
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert list(frames) == []
        for stream in (acked, triage):
            with refused("UNAVAILABLE"):
                next(stream)
    with (
        BrokerProcess(tmp_path / "db") as server,
        server.with_acks(queue) as acked,
        server.sse("/events/stream", reconnect_token=token) as frames,
    ):
        next(frames)
        assert name_in(next(acked)) == name_in(next(frames)) == "unsettled"


@pytest.mark.slow
def test_stalled_clients_cost_little_memory_and_cannot_block_sigterm(tmp_path):
    def publish(batches):
        for _ in range(batches):
            server.publisher.BatchPublishEvents(
                {"events": [event(queue, {"a": "x" * 50_000})] * 20}
            )

    flags = "--auto-ack-delay", "1ms", "--auto-ack-window", "20"
    with BrokerProcess(tmp_path / "db", *flags) as server, ExitStack() as stack:
        queue, url = server.queue(), urlsplit(server.url)
        stalled = stack.enter_context(socket.create_connection((url.hostname, url.port)))
        path = f"/api/v1beta/events/stream-durable?queue_id={queue}"
        stalled.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        unread = server.consumer.ConsumeDurableEvents({"queue_id": queue})
        stack.callback(unread.cancel)
        publish(20)
        before = psutil.Process(server.process.pid).memory_info().rss
        publish(100)
        assert psutil.Process(server.process.pid).memory_info().rss - before < 30 * 2**20
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.slow
def test_the_stream_limit_and_the_ack_timeout(tmp_path):
    with BrokerProcess(tmp_path / "db", "--max-streams", "1", "--ack-timeout", "200ms") as server:
        queue = server.queue()
        with server.sse("/events/stream", filter_groups=[group("quiet")]):
            full = server.rest("GET", "/events/stream", params={"filter_groups": json.dumps([])})
            assert full.status_code == 503
            with refused("RESOURCE_EXHAUSTED"), server.with_acks(queue) as stream:
                next(stream)
        server.wait_no_streams()
        server.publish(queue, "slow")
        with refused("INTERNAL", "Reconnect to resume"), server.with_acks(queue) as stream:
            list(stream)


@pytest.mark.slow
def test_a_store_that_cannot_be_used_is_explained(tmp_path):
    def complaint(store):
        run = subprocess.run(command(store), capture_output=True, text=True, timeout=PATIENCE)
        assert run.returncode
        return run.stderr

    (tmp_path / "notes.txt").write_text("not a database, and not to be harmed " * 9)
    assert "is damaged" in complaint(tmp_path / "notes.txt")
    assert "is a folder" in complaint(tmp_path)
    with BrokerProcess(tmp_path / "db"):
        assert "in use by another thumbtrio process" in complaint(tmp_path / "db")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_fails_publishes_in_band_until_there_is_room(tmp_path):
    with BrokerProcess(tmp_path / "db") as server:
        queue, confirmed = server.queue(), []
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**20, most))
        for name in range(40):
            large = event(queue, {"name": name, "padding": "x" * 50_000})
            if server.publisher.PublishEvent({"event": large}).result.success:
                confirmed.append(name)
        assert 0 < len(confirmed) < 40
        assert "were not stored" in server.log
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
        server.publish(queue, "end")
        with server.with_acks(queue) as stream:
            for name in [*confirmed, "end"]:
                response = next(stream)
                assert name_in(response) == name
                stream.send(ack_delivery_tags=[response.delivery_tag])


def test_the_manuals_first_example_works(server):
    example = next(block for block in examples("docs/broker.md", "sh") if "API=" in block)
    script = re.search(r"API=\S+\n(.*)", example, re.DOTALL)[1]
    *setup, stream = script.splitlines()
    environment = {"API": server.api, "PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-ec", "\n".join(setup)], env=environment, check=True, timeout=PATIENCE)
    with subprocess.Popen(
        ["sh", "-c", f"exec {stream} -m {PATIENCE}"], env=environment, stdout=subprocess.PIPE
    ) as curl:
        assert any(b'"name":"a.jpg"' in line for line in curl.stdout)
        curl.terminate()
