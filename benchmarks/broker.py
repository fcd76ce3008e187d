"""What `thumbtrio broker` costs through the wire, and what the embedded broker costs `sync`."""

import argparse
import queue
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import grpc
import psutil
import requests
import trio

from benchmarks.harness import THUMBTRIO, environment, report
from tests.peers import wire
from thumbtrio.brokers import Broker
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import join_sqlite_broker, open_sqlite_broker
from thumbtrio.core.events import ASSOCIATED, GENERATE, STORAGE_CREATED, Event, storage_created
from thumbtrio.core.filters import FilterGroup

EVENTS = 10_000
BATCH = 100
MESSAGE = {f"field_{number}": "x" * 45 for number in range(10)}  # 600 bytes as JSON
BATCH_REQUEST = next(m[2] for m in wire.methods(wire.PUBLISHER) if m[0] == "BatchPublishEvents")


def greedy(event_type: str, prefix: str = "/") -> list[dict[str, Any]]:
    return [{"event_type": event_type, "filters": [{"filter_type": 3, "resource_id": prefix}]}]


class Server:
    def __init__(
        self, pid: int, channel: grpc.Channel, address: str, url: str, store: Path
    ) -> None:
        self.address, self.store = address, store
        self.process = psutil.Process(pid)
        self.url = f"{url}/api/v1beta"
        self.publisher = wire.stub(channel, wire.PUBLISHER)
        self.consumer = wire.stub(channel, wire.CONSUMER)
        self.consumer.CreateDurableQueue({"queue_id": "q", "filter_groups": greedy("bench")})

    def cpu(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def publish(self, count: int, message: dict[str, Any] = MESSAGE, *, rest: bool = False) -> None:
        event = {"event_type": "bench", "message": message, "resource": {"resource_id": "/a/b/c"}}
        when = "2024-01-01T00:00:00Z" if rest else {"seconds": 1}
        batch = {"events": [event | {"occurred_at": when}] * min(count, BATCH)}
        if not rest:
            batch = wire.serializer(BATCH_REQUEST)(batch)
        for _ in range(0, count, BATCH):
            if rest:
                requests.post(f"{self.url}/events/batch", json=batch).raise_for_status()
            else:
                assert self.publisher.BatchPublishEvents(batch).results[-1].success

    def consume(self, count: int) -> Iterator[Any]:
        """One acknowledgement to a request: the simplest client, and the dearest to serve."""

        def settlements() -> Iterator[dict[str, Any]]:
            yield {"queue_id": "q"}
            for tag in iter(tags.get, None):
                yield {"ack_delivery_tags": [tag]}
            sent.set()

        sent = threading.Event()
        tags: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        stream = self.consumer.ConsumeDurableEventsWithAcks(settlements())
        for response in islice(stream, count):
            tags.put(response.delivery_tag)
            yield response.events[0]
        tags.put(None)
        sent.wait()
        stream.cancel()

    def throughput(self, *, rest: bool = False) -> float:
        """Events stored, delivered and acknowledged for each second of the broker's CPU."""
        before = self.cpu()
        with ThreadPoolExecutor() as pool:
            publishing = pool.submit(self.publish, EVENTS, rest=rest)
            assert sum(1 for _ in self.consume(EVENTS)) == EVENTS
            publishing.result()
        return EVENTS / (self.cpu() - before)

    def latencies(self, rate: int = 200, count: int = 2000) -> list[float]:
        """From when each publish was due, so that a stall counts against all that it delays."""

        def publish_on_time() -> None:
            for number in range(count):
                due = start + number / rate
                time.sleep(max(due - time.perf_counter(), 0))
                pool.submit(self.publish, 1, MESSAGE | {"due": due})

        start = time.perf_counter() + 0.5
        with ThreadPoolExecutor(16) as pool:
            pool.submit(publish_on_time)
            return [time.perf_counter() - event.message["due"] for event in self.consume(count)]

    @contextmanager
    def idle_streams(self, count: int) -> Iterator[None]:
        """Each has a queue of its own, for the same type as ours in another folder."""
        with ExitStack() as stack:
            for number in range(count):
                opening = {"filter_groups": greedy("bench", f"/idle/{number}/")}
                stream = self.consumer.ConsumeNonDurableEvents(iter([opening]))
                stack.callback(stream.cancel)
                next(stream)
            yield


@contextmanager
def running(*more_flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--store", f"{folder}/db", "--grpc", "0", "--http", "0", "--max-length", "off"]
        command = [*THUMBTRIO, "broker", *flags, *more_flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment(), text=True) as run:
            try:
                address, url = re.findall(r" on ([^,\s]+)", run.stderr.readline())
                with grpc.insecure_channel(address) as channel:
                    yield Server(run.pid, channel, address, url, Path(folder, "db"))
            finally:
                run.terminate()


async def embedded_cpu_per_source(sources: int, work: float) -> float:
    """The traffic of `sync`, with two renders at a time that take `work` seconds and no CPU."""

    async def handle(broker: Broker, queue_id: str, permits: int) -> None:
        async def lane() -> None:
            while True:
                delivery = await stream.receive()
                address = delivery.events[0].resource_id
                if queue_id == "storage":
                    await broker.publish([Event(GENERATE, MESSAGE, address)] * 2, together=True)
                else:
                    await trio.sleep(work * permits / 2)
                    await broker.publish([Event(ASSOCIATED, MESSAGE, address)] * 2)
                await stream.settle([delivery.tag])

        async with broker.consume(queue_id) as stream, trio.open_nursery() as lanes:
            for _ in range(permits):
                lanes.start_soon(lane)

    events = [storage_created(f"file:///photos/{n}.jpg", "identity") for n in range(sources)]
    with tempfile.TemporaryDirectory() as folder:
        path, policy = Path(folder, "db"), QueuePolicy(prefetch=256)
        async with (
            open_sqlite_broker(path, policy, sync_to_disk=False) as broker,
            trio.open_nursery() as nursery,
        ):
            await broker.ensure_queue("storage", [FilterGroup.below(STORAGE_CREATED)])
            await broker.ensure_queue("worker", [FilterGroup.below(GENERATE)])
            before = time.process_time()
            nursery.start_soon(handle, broker, "storage", 64)
            nursery.start_soon(handle, broker, "worker", 16)
            for start in range(0, sources, 256):
                await broker.publish(events[start : start + 256])
            await broker.wait_backlog(["storage", "worker"], 0)
            nursery.cancel_scope.cancel()
            return (time.process_time() - before) / sources


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for label, sources, work in [("tiny images", 10_000, 0), ("photographs", 1000, 0.01)]:
        each = 1000 * trio.run(embedded_cpu_per_source, sources, work)
        report(f"embedded: CPU per source, {label}", each, "ms")

    started = time.perf_counter()
    with running() as server:
        report("start to first call", time.perf_counter() - started, "s", at_most=1)
        report("gRPC: events per broker CPU second", server.throughput(), at_least=2000)
        report("the same, published over REST", server.throughput(rest=True), at_least=2000)
        delays = statistics.quantiles(server.latencies(), n=100)
        median = f"median {1000 * delays[49]:.1f} ms"
        report(
            "publish to delivery at 200/s, p99", 1000 * delays[98], "ms", at_most=20, note=median
        )
        with running() as busy, busy.idle_streams(1000):
            report("cost with 1,000 idle streams", cost(busy, server), "x", at_most=1.25)
            before = busy.cpu()
            time.sleep(5)
            report("CPU at rest, with those streams", (busy.cpu() - before) * 20, "%", at_most=1)
        with running() as busy:
            for backlog, more, limit in [(100_000, 100_000, 1.25), (1_000_000, 900_000, 1.5)]:
                fill(busy, more)
                report(f"cost with {backlog:,} queued", cost(busy, server), "x", at_most=limit)
            report("memory with that backlog", busy.process.memory_info().rss / 2**20, "MiB")


def cost(server: Server, baseline: Server) -> float:
    """In turns, since a machine's speed drifts."""
    return statistics.median(baseline.throughput() / server.throughput() for _ in range(3))


def fill(server: Server, count: int) -> None:
    """Through the file, which is several times quicker than the wire."""

    async def publish() -> None:
        async with join_sqlite_broker(server.store) as broker:
            for _ in range(count // 10_000):
                await broker.publish([Event("bench", MESSAGE, "/a/b/c")] * 10_000)

    trio.run(publish)


if __name__ == "__main__":
    main()
