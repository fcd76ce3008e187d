"""CPU of whole processes on HEIC, video and PDF, at sizes 256 and 512, against the usual tools.

Run it on an idle machine: on a busy one, jobs look slow, are paused, and start more processes.
"""

import argparse
import itertools
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import pillow_heif

from benchmarks import rivals
from benchmarks.harness import CORES, THUMBTRIO, make_corpus, report, timed
from benchmarks.render_function import psnrs
from thumbtrio.rendering.formats import BY_EXTENSION

SIZES = "256", "512"
Method = Callable[[Path, str, str], float]


def ours(source: Path, out: str, format: str) -> float:
    return timed(*THUMBTRIO, "sync", source, "--format", format, "--out", out).cpu


def with_pillow_heif(source: Path, out: str, format: str) -> float:
    arguments = "pillow_heif_once", format, "thumbnail", str(CORES), source, out, *SIZES
    return timed(sys.executable, "-P", rivals.__file__, *arguments).cpu


def with_ffmpegthumbnailer(source: Path, out: str, format: str) -> float:
    """It makes one size at a run."""
    return sum(
        timed(
            "ffmpegthumbnailer", "-i", path, "-s", size, "-o", f"{out}/{path.name}.{size}.{format}"
        ).cpu
        for path in source.iterdir()
        for size in SIZES
    )


def with_pdftoppm(source: Path, out: str, format: str) -> float:
    """It makes one size at a run."""
    seconds = 0.0
    for path, size in itertools.product(source.iterdir(), SIZES):
        stem = f"{out}/{path.name}.{size}"
        seconds += timed("pdftoppm", f"-{format}", "-singlefile", "-scale-to", size, path, stem).cpu
        if format == "jpeg":
            Path(f"{stem}.jpg").rename(f"{stem}.jpeg")
    return seconds


def cpu(method: Method, source: Path, format: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        seconds = method(source, out, format)
        made, wanted = len(list(Path(out).rglob(f"*.{format}"))), 2 * len(list(source.iterdir()))
    if made != wanted:
        raise SystemExit(f"{method.__name__} made {made} of {wanted} thumbnails")
    return seconds


def compare(
    label: str, files: Sequence[Path], copies: int, rival: Method, format: str, target: float
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        corpus, warm_up = Path(scratch, "corpus"), Path(scratch, "warm-up")
        count = len(make_corpus(files, corpus, copies))
        make_corpus(files[:1], warm_up, 1)
        for method in ours, rival:
            cpu(method, warm_up, format)
        mine, theirs = (cpu(method, corpus, format) * 1000 / count for method in (ours, rival))
    note = f"{mine:.0f} ms against {theirs:.0f} ms, {count} files"
    report(label, theirs / mine, "x", at_least=target, note=note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="HEIC files, videos and PDFs")
    parser.add_argument("--copies", type=int, default=25, help="of each file (default: 25)")
    arguments = parser.parse_args()
    formats = {path: BY_EXTENSION[path.suffix[1:].lower()] for path in arguments.files}

    if heics := [path for path, format in formats.items() if format.name == "HEIC"]:
        for format in "jpeg", "webp":
            label = f"HEIC to {format}: against pillow-heif, one decode"
            compare(label, heics, arguments.copies, with_pillow_heif, format, 2.2)
        pillow_heif.register_heif_opener()
        values = [value for path in heics for value in psnrs(path)]
        report("HEIC: median PSNR", statistics.median(values), "dB", at_least=42)
        report("HEIC: lowest PSNR", min(values), "dB", at_least=34)
    if videos := [path for path, format in formats.items() if format.kind == "video"]:
        if not shutil.which("ffmpegthumbnailer"):
            raise SystemExit("ffmpegthumbnailer is not installed")
        label = "video to jpeg: against ffmpegthumbnailer"
        compare(label, videos, arguments.copies, with_ffmpegthumbnailer, "jpeg", 2)
    if pdfs := [path for path, format in formats.items() if format.name == "PDF"]:
        if not shutil.which("pdftoppm"):
            raise SystemExit("pdftoppm is not installed")
        for format in "jpeg", "png":
            label = f"PDF to {format}: against pdftoppm"
            compare(label, pdfs, arguments.copies, with_pdftoppm, format, 2)


if __name__ == "__main__":
    main()
