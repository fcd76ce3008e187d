"""Workers on RabbitMQ and SeaweedFS: sharing a backlog, a slow store, and faults in mid-run.

Needs Linux, two cores, and the servers that .ci/servers installs. Takes the folder's JPEGs: they
render fastest, so what the fleet adds shows most.
"""

import math
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import environment, photos_parser, report
from tests.fleet import servers
from tests.fleet.deployment import Bucket, Deployment
from tests.fleet.proxy import proxy_for
from tests.support import eventually

CORES = sorted(os.sched_getaffinity(0))


class Run(NamedTuple):
    seconds: float
    parent_cpu: float
    render_cpu: float
    reads: list[int]  # Sources, by worker.
    calls: Counter[str]
    thumbnails: set[tuple[str, str]]

    @property
    def cpu(self) -> float:
        return self.parent_cpu + self.render_cpu


class Worker:
    """A parent and one render process, together on one core, behind a proxy of their own."""

    def __init__(self, fleet: Deployment, stack: ExitStack, core: int, delay: float) -> None:
        self.proxy = stack.enter_context(proxy_for(fleet))
        self.proxy.delay, self.proxy.drops = delay, self._note
        self.first_call, self.last_call = math.inf, 0.0
        os.sched_setaffinity(0, {core})
        self.command = fleet.start("worker", "--jobs", "1")
        os.sched_setaffinity(0, CORES)
        self._process = psutil.Process(self.command.pid)
        eventually(lambda: "[FLEET]" in self.command.log)
        self._start_up = sum(self._process.cpu_times()[:2])

    def _note(self, request: str) -> None:
        if not request.endswith(".thumbtrio.json") and request.count("/") > 1:
            self.first_call = min(self.first_call, time.monotonic())
            self.last_call = time.monotonic() + self.proxy.delay

    @property
    def reads(self) -> int:
        return sum(r.startswith("GET") and "/photos/" in r for r in self.proxy.requests)

    def cpu(self) -> tuple[float, float]:
        renderers = self._process.children(recursive=True)
        own = sum(self._process.cpu_times()[:2]) - self._start_up
        return own, sum(sum(renderer.cpu_times()[:2]) for renderer in renderers)


def run(bucket: Bucket, rabbitmq, folder: Path, count: int, delay=0.0, faults=False) -> Run:
    """Thumbnail the whole bucket into a new one."""
    out, sources = Bucket.create(bucket.endpoint), len(bucket.keys())
    with ExitStack() as stack:
        fleet = stack.enter_context(Deployment(bucket, folder, rabbitmq.url))
        fleet.flags += ["--out", out.root]
        fleet.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        fleet.environment["PYTHONPYCACHEPREFIX"] = environment()["PYTHONPYCACHEPREFIX"]
        workers = [Worker(fleet, stack, core, delay) for core in CORES[:count]]
        fleet.environment["AWS_ENDPOINT_URL"] = bucket.endpoint
        sync = fleet.start("sync", "--json", "--jobs", "0")
        if faults:
            eventually(lambda: workers[0].reads > sources // 5)
            workers.pop(0).command.crash()
            rabbitmq.kill()
            rabbitmq.start()
        counts = sync.counts()
        # After a crash, a source whose event was lost is found to be done, and so is unchanged.
        if counts.get("generated", 0) + counts.get("unchanged", 0) * faults != sources:
            raise SystemExit(f"sync did not render {sources} sources: {counts} {sync.failures}")
        seconds = max(w.last_call for w in workers) - min(w.first_call for w in workers)
        parent_cpu, render_cpu = map(sum, zip(*(worker.cpu() for worker in workers), strict=True))
        requests = [request for worker in workers for request in worker.proxy.requests]
    calls = Counter("LIST" if "list-type" in r else r.partition(" ")[0] for r in requests)
    thumbnails = {(key, etag) for key, etag in out.etags().items() if key.endswith(".webp")}
    return Run(seconds, parent_cpu, render_cpu, [w.reads for w in workers], calls, thumbnails)


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--sources", type=int, default=360)
    arguments = parser.parse_args()
    photos = [path for path in arguments.photos if path.suffix.lower() in (".jpg", ".jpeg")]
    copies = math.ceil(arguments.sources / len(photos))
    sources = copies * len(photos)
    with ExitStack() as stack:

        def scratch() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        rabbitmq = stack.enter_context(servers.run_rabbitmq(scratch()))
        bucket = Bucket.create(stack.enter_context(servers.run_seaweedfs(scratch())))
        for copy in range(copies):
            for index, photo in enumerate(photos):
                key = f"photos/{copy:04}-{index}.jpg"  # In the bytes too, or it would be reused.
                bucket.put(key, photo.read_bytes() + key.encode())
        os.sync()

        one = run(bucket, rabbitmq, scratch(), 1)
        report("one worker", sources / one.seconds, "/s", note=f"{sources} sources")
        report("  CPU per source, rendering", 1000 * one.render_cpu / sources, "ms")
        report("  CPU per source, all else", 1000 * one.parent_cpu / sources, "ms")
        kinds = ", ".join(f"{count / sources:.1f} {kind}" for kind, count in one.calls.items())
        report("  storage calls per source", one.calls.total() / sources, note=kinds)

        slow = run(bucket, rabbitmq, scratch(), 1, delay=0.05)
        report("rate kept with 50 ms on every call", one.seconds / slow.seconds, "x", at_least=0.85)

        two = run(bucket, rabbitmq, scratch(), 2)
        report("two workers", sources / two.seconds, "/s", note="the servers share their cores")
        report("  CPU per source against one's", two.cpu / one.cpu, "x", at_most=1.15)
        report("  the smaller share", min(two.reads) / sources, at_least=0.4, note=f"{two.reads}")
        report("  reads per source", sum(two.reads) / sources, at_most=1)

        hit = run(bucket, rabbitmq, scratch(), 2, faults=True)
        wrong = len(one.thumbnails ^ hit.thumbnails)
        report("thumbnails wrong after killing a worker and RabbitMQ", wrong, at_most=0)


if __name__ == "__main__":
    main()
