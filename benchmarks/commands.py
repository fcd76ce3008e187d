"""The operator commands, `backfill` and the client library, on a small input and a large one."""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator

import trio

import thumbtrio
from benchmarks.broker import MESSAGE, running
from benchmarks.harness import THUMBTRIO, environment, report
from benchmarks.omniverse import deployed
from tests.service.running import ROOT

SMALL, LARGE = 1000, 10_000
EVENTS = [thumbtrio.FilterGroup.below("bench")]
Timings = Iterator[tuple[str, float]]


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def operator_commands(count: int) -> Timings:
    lines = (json.dumps({"event_type": "bench", "message": MESSAGE}) + "\n") * count
    with running("--delivery-limit", "0") as server:

        def command(words: str, field: str) -> tuple[str, float]:
            began = time.perf_counter()
            printed = subprocess.check_output(
                [*THUMBTRIO, *words.split(), "--json", "--broker", server.address],
                input=lines,
                env=environment(),
                text=True,
            )
            seconds, result = time.perf_counter() - began, json.loads(printed)[field]
            assert (result if isinstance(result, int) else len(result)) == count
            return " ".join(words.split()[:2]), seconds

        yield command("events publish", "published")
        trio.run(make_dead_letters, server.address, count)
        yield command("dlq list", "letters")
        yield command("dlq replay", "replayed")
        yield command("queue drain q --yes", "discarded")


async def make_dead_letters(address: str, count: int) -> None:
    async with thumbtrio.connect(address) as client, client.broker.consume("q") as stream:
        for _ in range(count):
            await stream.settle(nacks=[(await stream.receive()).tag])


def library_calls(count: int) -> Timings:
    async def publish() -> None:
        async with thumbtrio.connect(server.address) as client:
            await client.publish(*[thumbtrio.Event("bench", MESSAGE)] * count)

    async def consume() -> None:
        async def handle(delivery: thumbtrio.Delivery) -> None:
            tags.add(delivery.tag)
            if len(tags) == count:
                done.set()

        tags, done = set(), trio.Event()
        async with thumbtrio.connect(server.address) as client:
            await thumbtrio.consume(client, "q", EVENTS, handle, shutdown=done)

    with running() as server:
        yield "client.publish", seconds_of(lambda: trio.run(publish))
        yield "thumbtrio.consume", seconds_of(lambda: trio.run(consume))


def backfill(count: int) -> Timings:
    with deployed() as deployment:
        for number in range(count):
            deployment.peers.storage.put(f"{ROOT}{number // 500}/{number}.jpg", b"")
        began = time.perf_counter()
        command = deployment.start("backfill", "--dry-run", "--json")
        command.process.wait()
        assert json.loads(command.stdout)["pending"] == count
        yield "backfill --dry-run", time.perf_counter() - began


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for measure in operator_commands, library_calls, backfill:
        small, large = dict(measure(SMALL)), dict(measure(LARGE))
        for name in small:
            growth = (large[name] / LARGE) / (small[name] / SMALL)
            note = f"{small[name]:.2f} s for {SMALL:,}, {large[name]:.2f} s for {LARGE:,}"
            report(f"{name}: time for each, large against small", growth, at_most=1.5, note=note)


if __name__ == "__main__":
    main()
