"""What every benchmark needs: a corpus, a stopwatch for a process tree, and a verdict."""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

Command = Sequence[str]
THUMBTRIO = (sys.executable, "-m", "thumbtrio")
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".gif", ".avif"}


class Timing(NamedTuple):
    """Seconds. Timings order by wall time, so `min` picks the best of several."""

    wall: float
    cpu: float
    mebibytes: float  # The peak memory of the largest process.


def photos_parser(description: str | None) -> argparse.ArgumentParser:
    """A command line whose `photos` argument becomes the list of images below a folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=images_in, help="a folder of photographs")
    return parser


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        type=shlex.split,
        metavar="COMMAND",
        help="the thumbtrio of another installation, to compare side by side",
    )


def images_in(folder: str | Path) -> list[Path]:
    images = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES)
    if not images:
        raise argparse.ArgumentTypeError(f"no images in {folder}")
    return images


def make_corpus(images: Sequence[Path], folder: Path, copies: int) -> list[Path]:
    """Fill `folder` with copies that differ in their last bytes, so that none is reused."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, image in enumerate(images):
        data = image.read_bytes()
        for copy in range(copies):
            paths.append(folder / f"{copy:05}-{index:03}-{image.name}")
            paths[-1].write_bytes(data + f"copy {copy} of {index}".encode())
    os.sync()  # Or the first command to sync its own files would wait for these.
    return sorted(paths)


def environment() -> dict[str, str]:
    """Ours, with bytecode cached as after an ordinary install. Run once before timing."""
    variables = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONDONTWRITEBYTECODE"}}
    return variables | {"PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/thumbtrio-bytecode"}


def timed(*command: str | Path, output: IO[bytes] | None = None) -> Timing:
    """Run a command, which must succeed. CPU time covers every process that it waits for."""
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=environment(), stdout=output or log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read().decode()}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit)


def timed_sync(*arguments: str | Path, command: Command = THUMBTRIO, **counts: int) -> Timing:
    """It must end with `counts`, so that work which was reused is never timed as rendering."""
    with tempfile.TemporaryFile() as output:
        timing = timed(*command, "sync", *arguments, "--json", output=output)
        output.seek(0)
        printed = json.load(output)
    if any(printed[name] != count for name, count in counts.items()):
        raise SystemExit(f"expected {counts} of sync, and got {printed}")
    return timing


def children_cpu() -> float:
    """CPU seconds of all descendants that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report(
    label: str,
    value: float,
    unit: str = "",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    note: str = "",
) -> None:
    """Print a figure beside its target, if it has one."""
    target = ""
    if at_least is not None:
        target = f"{'ok' if value >= at_least else 'MISSED'}: at least {at_least:.4g}"
    elif at_most is not None:
        target = f"{'ok' if value <= at_most else 'MISSED'}: at most {at_most:.4g}"
    print(f"{label:<56}{value:9.2f} {unit:<4} {target:<24}{note}".rstrip(), flush=True)
