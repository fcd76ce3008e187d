"""What `serve` and `worker` cost, against stand-ins for NVIDIA's services in another process."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import children_cpu, make_corpus, photos_parser, report, timed_sync
from tests.peers.process import PeerProcess
from tests.service.running import ROOT, Command, Deployment

EVENTS, CALLS, COPIES, ROUNDS = 5000, 300, 8, 3
THUMBNAILS, ASSOCIATIONS = "/v1alpha/thumbnails", "/v1alpha/associations"
TARGET = "association_target_resource_address"
AS_SYNC_DOES = {"THUMBNAIL_ENCODING_FORMAT": "WEBP", "THUMBNAIL_TRANSFORM_TYPE": "THUMBNAIL"}


@contextmanager
def deployed(**settings: str) -> Iterator[Deployment]:
    with PeerProcess(secured=True) as peers, Deployment(peers, **settings) as deployment:
        yield deployment


def cpu(command: Command) -> float:
    return sum(psutil.Process(command.process.pid).cpu_times()[:2])


def wait_acknowledged(deployment: Deployment, role: str, count: int) -> None:
    while deployment.queue(role)["acked"] < count:
        time.sleep(0.1)


def events_per_cpu_second() -> float:
    with deployed() as deployment:
        serve = deployment.serve().wait_status("/readyz")
        process = psutil.Process(serve.process.pid)
        process.suspend()  # A backlog, as after a bulk upload.
        for number in range(EVENTS):
            deployment.peers.storage.put(f"{ROOT}album/{number}.jpg", b"")
        began = cpu(serve)
        process.resume()
        wait_acknowledged(deployment, "storage", EVENTS)
        seconds = cpu(serve) - began
        assert len(deployment.peers.notification.published("omni.thumbnail.generate")) == 2 * EVENTS
        return EVENTS / seconds


def worker_cpu(sources: list[Path]) -> float:
    """From start to exit, with its render processes, as for `sync`."""
    with deployed(**AS_SYNC_DOES) as deployment:
        _, worker = deployment.both()
        began = children_cpu()
        for source in sources:
            deployment.peers.storage.put(ROOT + source.name, source.read_bytes())
        wait_acknowledged(deployment, "worker", 2 * len(sources))
        assert worker.stop() == 0
        assert len(deployment.peers.storage.addresses()) == 3 * len(sources)
        return children_cpu() - began


def sync_cpu(folder: Path, count: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        return timed_sync(folder, "--out", out, "--jobs", "2", generated=count).cpu


def measure_worker(photos: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sources = make_corpus(photos, Path(folder), COPIES)
        rounds = [
            (worker_cpu(sources), sync_cpu(Path(folder), len(sources))) for _ in range(ROUNDS)
        ]
    worker, sync = (min(each) * 1000 / len(sources) for each in zip(*rounds, strict=True))
    report("worker: CPU for each photograph", worker, "ms")
    report("sync: CPU for each photograph", sync, "ms")
    report("worker against sync", worker / sync, "x", at_most=1.25)


def measure_call(label: str, serve: Command, call: Callable[[], object], count: int) -> float:
    """Returns the CPU milliseconds of `serve`. The latency includes the peers' and the client's."""
    call()
    began, latencies = cpu(serve), []
    for _ in range(count):
        sent = time.perf_counter()
        call()
        latencies.append(time.perf_counter() - sent)
    each = (cpu(serve) - began) * 1000 / count
    latency = statistics.median(latencies) * 1000
    report(f"{label}: CPU", each, "ms", note=f"answered in {latency:.1f} ms")
    return each


class Caller:
    def __init__(self, deployment: Deployment) -> None:
        self.serve = deployment.serve(DISABLE_EVENT_CONSUMPTION="true").wait_status("/health")
        self._api = deployment.api
        self._headers = {"authorization": f"Bearer {deployment.peers.oidc.issue('caller')}"}

    def rest(self, method: str, path: str, **options):
        reply = self.serve.http.request(method, path, headers=self._headers, **options)
        return reply.raise_for_status()

    def rpc(self, method: str, request: dict):
        return getattr(self._api, method)(request, metadata=list(self._headers.items()))


def association(target: str, number: int) -> dict:
    return {
        "association_target": {"resource_address": target, "resource_identity": "s"},
        "thumbnail": {
            "resource_address": f"{target}.{number}.png",
            "resource_identity": f"{number}",
        },
    }


def associate_by_rest(caller: Caller, target: str, number: int) -> None:
    manual = {"type": "MANUAL", "width": 64, "height": 64, "encoding_format": "PNG"}
    caller.rest("POST", ASSOCIATIONS, json=association(target, number) | {"specification": manual})


def associate_by_rpc(caller: Caller, target: str, number: int) -> None:
    manual = {"width": 64, "height": 64, "encoding_format": "IMAGE_ENCODING_FORMAT_PNG"}
    request = association(target, number) | {"specification": {"manual": manual}}
    assert caller.rpc("AssociateThumbnail", request).success


def disassociate_by_rest(caller: Caller, target: str, number: int) -> None:
    query = {TARGET: target, "thumbnail_resource_address": f"{target}.{number}.png"}
    assert caller.rest("DELETE", ASSOCIATIONS, params=query).json()["succeeded"]


def disassociate_by_rpc(caller: Caller, target: str, number: int) -> None:
    assert caller.rpc("DisassociateThumbnail", association(target, number)).succeeded


def measure_changes(caller: Caller, source: str) -> None:
    create = {"resource_address": source}
    calls = {
        "REST create": lambda: caller.rest("POST", THUMBNAILS, json=create),
        "gRPC create": lambda: caller.rpc("CreateThumbnails", create),
    }
    for label, change in {
        "REST associate": associate_by_rest,
        "REST disassociate": disassociate_by_rest,
        "gRPC associate": associate_by_rpc,
        "gRPC disassociate": disassociate_by_rpc,
    }.items():
        targets = (f"{source}.{number}" for number in range(CALLS + 1))
        calls[label] = lambda change=change, targets=targets: change(caller, next(targets), 1)
    for label, call in calls.items():
        measure_call(label, caller.serve, call, CALLS)


def measure_lists(caller: Caller) -> None:
    def by_rest(target: str) -> list:
        return caller.rest("GET", THUMBNAILS, params={TARGET: target}).json()["thumbnails"]

    def by_rpc(target: str) -> list:
        return caller.rpc("GetThumbnails", {TARGET: target}).thumbnails

    targets = {count: f"{ROOT}with-{count}.usd" for count in (10, 1000)}
    for count, target in targets.items():
        for number in range(count):
            associate_by_rpc(caller, target, number)
    for face, find in ("REST", by_rest), ("gRPC", by_rpc):
        each = {}
        for count, target in targets.items():

            def call(find=find, target=target, count=count) -> None:
                assert len(find(target)) == count

            label, calls = f"{face} list of {count:,}", CALLS if count == 10 else CALLS // 10
            each[count] = measure_call(label, caller.serve, call, calls) / count
        report(f"{face} list: CPU an item, 1,000 against 10", each[1000] / each[10], at_most=1.5)


def measure_api() -> None:
    with deployed() as deployment:
        caller, source = Caller(deployment), ROOT + "scene.usd"
        deployment.peers.storage.put(source, b"")
        measure_changes(caller, source)
        measure_lists(caller)
        memory = psutil.Process(caller.serve.process.pid).memory_info().rss
        report("serve: memory after all that", memory / 2**20, "MiB")


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--only", choices=["events", "worker", "api"])
    arguments = parser.parse_args()
    if arguments.only in (None, "events"):
        rate = max(events_per_cpu_second() for _ in range(ROUNDS))
        report("serve: storage events a CPU second, two sizes each", rate, at_least=1000)
    if arguments.only in (None, "worker"):
        measure_worker(arguments.photos)
    if arguments.only in (None, "api"):
        measure_api()


if __name__ == "__main__":
    main()
