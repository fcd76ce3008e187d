"""The real command under a kill, a shutdown and clients that misbehave."""

import itertools
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import grpc
import psutil

from tests.broker.command import (
    PATIENCE,
    BrokerProcess,
    command,
    event,
    eventually,
    group,
    name_in,
    refused,
)


def test_no_confirmed_event_is_missing_after_sigkill(tmp_path):
    def publish():
        with suppress(grpc.RpcError):
            while True:
                batch = [next(numbers) for _ in range(10)]
                server.publish(queue, *batch)
                confirmed.extend(batch)

    def consume(until=None):
        with server.with_acks(queue) as stream:
            for response in stream:
                if name_in(response) == until:
                    return
                received.add(name_in(response))
                stream.send(ack_delivery_tags=[response.delivery_tag])

    numbers, confirmed, received = itertools.count(), [], set()
    with ThreadPoolExecutor(5) as pool, BrokerProcess(tmp_path / "db") as server:
        queue = server.queue()
        publishers = [pool.submit(publish) for _ in range(4)]
        pool.submit(consume)
        eventually(lambda: len(confirmed) > 2000 and received)
        server.process.kill()
        for publisher in publishers:
            publisher.result()
    with BrokerProcess(tmp_path / "db") as server:
        server.publish(queue, "end")
        consume(until="end")
    assert received >= set(confirmed)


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
