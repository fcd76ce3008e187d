"""`watch --http` beside thumbor with result storage, each on one core. Linux only.

It needs wrk (`apt install wrk`), and thumbor in an environment of its own:

    uv venv /tmp/thumbor && uv pip install --python /tmp/thumbor thumbor
    python -m benchmarks.http PHOTOS --thumbor /tmp/thumbor/bin/thumbor
"""

import http.client
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import psutil
from PIL import Image

import thumbtrio
from benchmarks.harness import THUMBTRIO, environment, make_corpus, photos_parser, report
from tests.fleet.servers import free_ports

TOKEN = "benchmark"
SERVER_CORE, *_, CLIENT_CORE = [str(core) for core in sorted(os.sched_getaffinity(0))] * 2
THUMBOR_CONFIG = """
LOADER = "thumbor.loaders.file_loader"
FILE_LOADER_ROOT_PATH = "{base}/photos"
STORAGE = "thumbor.storages.no_storage"
RESULT_STORAGE = "thumbor.result_storages.file_storage"
RESULT_STORAGE_FILE_STORAGE_ROOT_PATH = "{base}/results"
RESULT_STORAGE_STORES_UNSAFE = RESPECT_ORIENTATION = True
QUALITY = WEBP_QUALITY = 85
"""
BARE_HYPERCORN = """
import sys, trio, hypercorn, hypercorn.trio
body = bytes(int(sys.argv[2]))
async def app(scope, receive, send):
    assert scope["type"] == "http"
    headers = [(b"content-type", b"image/webp"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{sys.argv[1]}")
trio.run(hypercorn.trio.serve, app, config)
"""


class Cost(NamedTuple):
    """Seconds a request. `cpu` is that of the server and its children."""

    wall: float
    cpu: float


class Server:
    """`thumbnail` gives the path of a source's thumbnail."""

    def __init__(
        self, process: subprocess.Popen, port: int, thumbnail: Callable[[str], str]
    ) -> None:
        self.process, self.port, self.thumbnail = process, port, thumbnail

    def get(self, path: str) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {TOKEN}"})
            reply = connection.getresponse()
            if reply.status != 200:
                raise ConnectionError(f"{path}: {reply.status} {reply.read()!r}")
            return reply.read()

    def wait_for(self, path: str, condition: Callable[[bytes], object] = bool) -> None:
        while self.process.poll() is None:
            with suppress(ConnectionError):
                if condition(self.get(path)):
                    return
            time.sleep(0.05)
        raise SystemExit(f"{self.process.args} ended")

    def wait_idle(self) -> None:
        def is_idle(body: bytes) -> bool:
            status = json.loads(body)
            return not status["scanning"] and not status["counts"]["pending"]

        self.wait_for("/api/status", is_idle)

    def cpu(self) -> float:
        top = psutil.Process(self.process.pid)
        tree = [top, *top.children(recursive=True)]
        return sum(sum(process.cpu_times()[:4]) for process in tree)

    def mean_of(self, paths: Sequence[str]) -> Cost:
        cpu, began = self.cpu(), time.perf_counter()
        for path in paths:
            self.get(path)
        return Cost((time.perf_counter() - began) / len(paths), (self.cpu() - cpu) / len(paths))

    def under_load(self, path: str, seconds: int) -> Cost:
        command = ["taskset", "-c", CLIENT_CORE, "wrk", "-t1", "-c64", f"-d{seconds}"]
        command += ["-H", f"Authorization: Bearer {TOKEN}", f"http://127.0.0.1:{self.port}{path}"]
        cpu, printed = self.cpu(), subprocess.check_output(command, text=True)
        if "Non-2xx" in printed:
            raise SystemExit(printed)
        count, took = re.findall(r"(\d+) requests in ([\d.]+)s", printed)[0]
        return Cost(float(took) / int(count), (self.cpu() - cpu) / int(count))


@contextmanager
def running(
    command: Sequence[str | Path], thumbnail: Callable[[str], str] = str
) -> Iterator[Server]:
    [port] = free_ports(1)
    words = [str(port) if word == "PORT" else word for word in command]
    variables = environment() | {"THUMBTRIO_HTTP_TOKEN": TOKEN}
    process = subprocess.Popen(
        ["taskset", "-c", SERVER_CORE, *words], env=variables, stderr=subprocess.DEVNULL
    )
    try:
        yield Server(process, port, thumbnail)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def watching(source: Path) -> Iterator[Server]:
    command = [*THUMBTRIO, "watch", source, "--size", "256x256", "--http", "PORT"]
    with running(command, "/thumbs/256x256/{}.webp".format) as server:
        server.wait_for("/api/status")
        yield server


def beside_thumbor(photos: Sequence[Path], thumbor: str, base: Path, seconds: int) -> None:
    (base / "thumbor.conf").write_text(THUMBOR_CONFIG.format(base=base))
    sources = make_corpus(photos, base / "photos", 3)
    names = [source.name for source in sources]
    command = [thumbor, "-i", "127.0.0.1", "-p", "PORT", "-c", base / "thumbor.conf"]
    with (
        running(command, "/unsafe/fit-in/256x256/filters:format(webp)/{}".format) as theirs,
        watching(base / "photos") as ours,
    ):
        ours.wait_idle()
        theirs.wait_for(theirs.thumbnail(names.pop()))
        for source in sources:  # Through another link, so that only a request finds the change.
            os.link(source, base / source.name)
            with open(base / source.name, "ab") as file:
                file.write(b"changed")
        misses = [s.mean_of([s.thumbnail(name) for name in names]) for s in (ours, theirs)]
        report("A miss: thumbor", misses[1].wall * 1000, "ms", note=_cpu_note(misses[1]))
        report("A miss: thumbtrio", misses[0].wall * 1000, "ms", note=_cpu_note(misses[0]))
        _compare("A miss: times as fast as thumbor", *misses, at_least=2)
        hits = [s.under_load(s.thumbnail(names[0]), seconds) for s in (ours, theirs)]
        size = len(ours.get(ours.thumbnail(names[0])))
    with running([sys.executable, "-c", BARE_HYPERCORN, "PORT", str(size)]) as bare:
        bare.wait_for("/")
        hits.append(bare.under_load("/", seconds))
    for name, hit in zip(("thumbtrio", "thumbor", "Hypercorn alone"), hits, strict=True):
        report(f"Hits: {name}", 1 / hit.wall, "/s", note=_cpu_note(hit))
    _compare("Hits: times as many as thumbor", *hits[:2], at_least=1)


def behind_a_backlog(photo: Path, base: Path) -> None:
    with Image.open(photo) as image:
        image.thumbnail((2048, 2048))
        image.convert("RGB").save(small := base / "small.jpg", quality=30)
    renders = []
    for _ in range(10):
        began = time.process_time()
        thumbtrio.render(small.read_bytes(), [thumbtrio.Specification(256, 256, "webp")])
        renders.append(time.process_time() - began)
    sources, waits = make_corpus([small], base / "backlog", 10_000), []
    with watching(base / "backlog") as server:
        server.wait_for("/api/status", lambda body: json.loads(body)["counts"]["current"] > 50)
        for source in sources[::200]:
            if not (base / f"backlog/.thumbs/256x256/{source.name}.webp").exists():
                waits.append(server.mean_of([server.thumbnail(source.name)]).wall * 1000)
                time.sleep(0.1)
    render = median(renders) * 1000
    label, note = "A miss behind 10,000", f"a render is {render:.1f} ms"
    report(f"{label}: median", median(waits), "ms", at_most=2 * render + 20, note=note)
    report(f"{label}: longest of {len(waits)}", max(waits), "ms", at_most=2 * render + 20)


def large_library(base: Path) -> None:
    first_screen, pages = "/api/sources?delimiter=/&limit=100", []
    for count in 1000, 100_000:
        source = base / f"library-{count}"
        if not (source / ".thumbs").exists():
            _fill(source, count)
        thumbtrio.sync(source, size="256x256")
        with watching(source) as server:
            began = time.perf_counter()
            server.wait_for(first_screen, lambda body: any(json.loads(body).values()))
            cold = time.perf_counter() - began
            server.wait_idle()
            paths = [first_screen, "/api/sources?state=current&prefix=0/"]
            cursor = json.loads(server.get("/api/sources?limit=800"))["next"]
            pages.append(server.mean_of([*paths, f"/api/sources?cursor={cursor}"] * 100))
            search = fmean(server.mean_of([f"/api/sources?q={n}.p"]).wall for n in range(10))
            memory = psutil.Process(server.process.pid).memory_info().rss / 2**20
        report(f"{count:,} sources: first listing after the link", cold, "s", at_most=1)
        report(f"{count:,} sources: a page", pages[-1].wall * 1000, "ms", note=_cpu_note(pages[-1]))
        report(f"{count:,} sources: the first page of a search", search * 1000, "ms")
        report(f"{count:,} sources: memory", memory, "MiB")
    report("A page's CPU, 100,000 over 1,000", pages[1].cpu / pages[0].cpu, "x", at_most=1.25)


def _fill(source: Path, count: int) -> None:
    Image.new("RGB", (8, 8)).save(data := io.BytesIO(), "PNG")
    for number in range(count):
        folder = source / ("" if number % 10 == 9 else str(number % 5))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(data.getvalue() + b"%d" % number)


def _cpu_note(timing: Cost) -> str:
    return f"{timing.cpu * 1000:.3f} ms of CPU each"


def _compare(label: str, ours: Cost, theirs: Cost, at_least: float) -> None:
    note = f"{theirs.cpu / ours.cpu:.2f} by CPU"
    report(label, theirs.wall / ours.wall, "x", at_least=at_least, note=note)


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--thumbor", default="thumbor", help="its command")
    parser.add_argument("--only", choices=["thumbor", "backlog", "library"])
    parser.add_argument("--seconds", type=int, default=10, help="of each run of wrk")
    parser.add_argument("--libraries", type=Path, help="keep the large libraries here, for reuse")
    options = parser.parse_args()
    photos = [photo for photo in options.photos if photo.suffix.lower() in (".jpg", ".jpeg")]
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "thumbor"):
            beside_thumbor(photos, options.thumbor, Path(folder), options.seconds)
        if options.only in (None, "backlog"):
            behind_a_backlog(photos[0], Path(folder))
        if options.only in (None, "library"):
            large_library(options.libraries or Path(folder))


if __name__ == "__main__":
    main()
