"""What `sync` and `watch` cost apart from rendering, and how that grows."""

import io
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.harness import (
    THUMBTRIO,
    Timing,
    environment,
    make_corpus,
    photos_parser,
    report,
    timed,
)


def fill_with_tiny_images(folder: Path, count: int) -> None:
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(buffer, "PNG")
    for number in range(count):
        path = folder / f"album {number // 500:03}" / f"IMG_{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue() + str(number).encode())
    os.sync()


def timed_with_peak_memory(*command: str | Path) -> tuple[Timing, float]:
    """The memory is that of the largest process, in MiB."""
    began = time.perf_counter()
    process = subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return Timing(
        time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    ), usage.ru_maxrss / 1024


def measure_sync(folder: Path, count: int) -> tuple[float, float]:
    """Returns the milliseconds for each source, and the peak memory."""
    fill_with_tiny_images(folder, count)
    first, memory = timed_with_peak_memory(*THUMBTRIO, "sync", folder)
    report(
        f"{count:,} tiny sources: CPU each, rendering included",
        first.cpu / count * 1000,
        "ms",
        at_most=2,
    )
    report(f"{count:,} tiny sources: peak memory", memory, "MiB")
    return first.wall / count * 1000, memory


def measure_unchanged(folder: Path) -> None:
    find = ("find", folder, "-name", ".thumbs", "-prune", "-o", "-printf", "%s %T@")
    rounds = [(timed(*find), timed(*THUMBTRIO, "sync", folder)) for _ in range(5)]
    baseline, ours = (min(timings).wall for timings in zip(*rounds, strict=True))
    note = f"{ours:.2f} s against {baseline:.2f} s"
    report("unchanged sync, against find", ours / baseline, "x", at_most=10, note=note)
    report("status, against find", timed(*THUMBTRIO, "status", folder).wall / baseline, "x")


def wait_for_thumbnails(folder: Path, name: str) -> None:
    while not all((folder / f".thumbs/{n}x{n}/{name}.webp").exists() for n in (256, 512)):
        time.sleep(0.002)


def measure_watch(folder: Path, photos: list[Path], idle_seconds: float) -> None:
    folder.mkdir()
    command = (*THUMBTRIO, "watch", folder)
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as watch:
        next(line for line in watch.stderr if "[WATCH]" in line)
        time.sleep(1)
        delays = []
        for photo in photos:
            shutil.copyfile(photo, folder / photo.name)
            closed = time.perf_counter()
            wait_for_thumbnails(folder, photo.name)
            delays.append((time.perf_counter() - closed) * 1000)
        report(
            "watch: from close to thumbnails, median", statistics.median(delays), "ms", at_most=500
        )
        slowest = photos[delays.index(max(delays))].name
        report(
            "watch: from close to thumbnails, worst", max(delays), "ms", at_most=500, note=slowest
        )
        processes = [psutil.Process(watch.pid), *psutil.Process(watch.pid).children()]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(idle_seconds)
        spent = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        report("watch: share of a core when idle", spent / idle_seconds * 100, "%", at_most=1)
        watch.terminate()


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch)
        make_corpus(arguments.photos, base / "warm-up", 1)
        timed(*THUMBTRIO, "sync", base / "warm-up")
        helps = [timed(*THUMBTRIO, "--help") for _ in range(5)]
        report("thumbtrio --help", min(helps).wall * 1000, "ms", at_most=200)
        measure_watch(base / "watched", arguments.photos, idle_seconds=20)
        small = measure_sync(base / "small", arguments.files // 10)
        large = measure_sync(base / "large", arguments.files)
        report("ten times the files: time for each", large[0] / small[0], "x", at_most=1.5)
        report("ten times the files: peak memory", large[1] / small[1], "x")
        measure_unchanged(base / "large")


if __name__ == "__main__":
    main()
