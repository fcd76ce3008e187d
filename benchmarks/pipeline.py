"""What `sync`, `ls` and `watch` cost apart from rendering, and how that grows."""

import io
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.harness import (
    THUMBTRIO,
    Command,
    Timing,
    add_against,
    environment,
    make_corpus,
    photos_parser,
    report,
    timed,
    timed_sync,
)


def fill_with_tiny_images(folder: Path, count: int) -> None:
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(buffer, "PNG")
    for number in range(count):
        path = folder / f"album {number // 500:03}" / f"IMG_{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue() + str(number).encode())
    os.sync()


def best_in_turns(*runs: Callable[[], Timing]) -> list[Timing]:
    """In turns, since a machine's speed drifts."""
    return [min(each) for each in zip(*([run() for run in runs] for _ in range(5)), strict=True)]


def compare(label: str, ours: Timing, theirs: Timing, at_most: float | None = None) -> None:
    note = f"{ours.wall:.2f} s against {theirs.wall:.2f} s; {ours.cpu / theirs.cpu:.2f} x by CPU"
    report(label, ours.wall / theirs.wall, "x", at_most=at_most, note=note)


def timed_ls(folder: Path, count: int) -> Timing:
    with tempfile.TemporaryFile() as output:
        timing = timed(*THUMBTRIO, "ls", folder, "--json", output=output)
        output.seek(0)
        if (current := sum(json.loads(line)["state"] == "current" for line in output)) != count:
            raise SystemExit(f"ls found {current} of {count} sources current")
    return timing


def measure_start_up(base: Path, against: Command | None) -> None:
    runs = []
    for command in filter(None, (THUMBTRIO, against)):
        fill_with_tiny_images(folder := base / f"start-up {len(runs)}", 1)
        timed_sync(folder, command=command, generated=1)
        runs.append(partial(timed_sync, folder, command=command, unchanged=1))
    usage, ours, *theirs = best_in_turns(partial(timed, *THUMBTRIO, "--help"), *runs)
    report("thumbtrio --help", usage.wall * 1000, "ms", at_most=200)
    report("sync of one unchanged file", ours.wall * 1000, "ms")
    if theirs:
        compare("  against the other installation", ours, *theirs)


def measure_tiny(folder: Path, count: int, against: Command | None) -> tuple[Timing, Timing]:
    """Returns the first `sync` and `ls`."""
    fill_with_tiny_images(folder, count)
    first = timed_sync(folder, generated=count)
    label = f"{count:,} tiny sources"
    report(f"{label}: CPU each, rendering included", first.cpu / count * 1000, "ms", at_most=2)
    report(f"{label}: peak memory", first.mebibytes, "MiB")
    runs = [
        partial(timed_sync, folder, generated=0, unchanged=count),
        partial(timed, "find", folder, "-name", ".thumbs", "-prune", "-o", "-printf", "%s %T@"),
        partial(timed, *THUMBTRIO, "status", folder),
        partial(timed_ls, folder, count),
    ]
    if against:
        fill_with_tiny_images(twin := folder.parent / "other" / folder.name, count)
        their_first = timed_sync(twin, command=against, generated=count)
        compare("  first sync, against the other installation", first, their_first)
        runs.append(partial(timed_sync, twin, command=against, unchanged=count))
    unchanged, find, status, listing, *theirs = best_in_turns(*runs)
    compare("  unchanged sync, against find", unchanged, find, at_most=10)
    if theirs:
        compare("  unchanged sync, against the other installation", unchanged, *theirs, at_most=1)
    compare("  status, against find", status, find)
    compare("  ls --json, against unchanged sync", listing, unchanged, at_most=3)
    report("  ls --json: peak memory", listing.mebibytes, "MiB")
    return first, listing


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
    add_against(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base, files, against = Path(scratch), arguments.files, arguments.against
        warm_up = make_corpus(arguments.photos, base / "warm-up", 1)
        timed_sync(base / "warm-up", generated=len(warm_up))
        measure_start_up(base, against)
        measure_watch(base / "watched", warm_up, idle_seconds=20)
        small, small_ls = measure_tiny(base / "small", files // 10, against)
        large, large_ls = measure_tiny(base / "large", files, against)
    label = "ten times the files"
    report(f"{label}: time for each", large.wall / small.wall / 10, "x", at_most=1.5)
    report(f"{label}: peak memory of sync", large.mebibytes / small.mebibytes, "x")
    report(f"{label}: of ls --json", large_ls.mebibytes / small_ls.mebibytes, "x", at_most=1.25)


if __name__ == "__main__":
    main()
