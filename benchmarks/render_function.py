"""`thumbtrio.render` against libvips in one process: CPU time by format, fidelity and bytes."""

import contextlib
import io
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image, ImageChops, ImageCms, ImageOps, ImageStat

import thumbtrio
from benchmarks import rivals
from benchmarks.harness import photos_parser, report
from thumbtrio.rendering.imaging.colour import on_white

Method = Callable[[Path, Sequence[int], str], list[bytes]]
BOTH = (256, 512)


def ours(path: Path, sizes: Sequence[int], format: str) -> list[bytes]:
    specifications = [thumbtrio.Specification(size, size, format) for size in sizes]
    return [thumbnail.data for thumbnail in thumbtrio.render(path.read_bytes(), specifications)]


def measure(
    method: Method, paths: Sequence[Path], sizes: Sequence[int], format: str
) -> tuple[float, int]:
    """CPU milliseconds for each source, and all bytes written."""
    start = time.process_time()
    written = sum(len(data) for path in paths for data in method(path, sizes, format))
    return (time.process_time() - start) * 1000 / len(paths), written


def kind(path: Path) -> str:
    with Image.open(path) as image:
        return f"{'progressive ' * ('progressive' in image.info)}{image.format}"


def psnrs(path: Path) -> list[float]:
    """Of lossless thumbnails, against a full decode and Pillow's Lanczos, in sRGB on white."""
    whole = ImageOps.exif_transpose(Image.open(path))
    profile = whole.info.get("icc_profile", b"")
    whole = whole.convert("RGBA" if whole.has_transparency_data else "RGB")
    values = []
    for data in [*ours(path, BOTH, "png"), *ours(path, [256], "png"), *ours(path, [100], "png")]:
        thumbnail = Image.open(io.BytesIO(data))
        exact = whole.resize(thumbnail.size, Image.Resampling.LANCZOS)
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            exact = ImageCms.profileToProfile(exact, io.BytesIO(profile), srgb)
        errors = ImageStat.Stat(ImageChops.difference(on_white(thumbnail), on_white(exact))).rms
        values.append(10 * math.log10(255**2 / max(1e-3, statistics.mean(e**2 for e in errors))))
    return values


def main() -> None:
    photos = photos_parser(__doc__).parse_args().photos
    kinds = {name: list(paths) for name, paths in itertools.groupby(sorted(photos, key=kind), kind)}
    for paths, method in itertools.product(kinds.values(), (ours, rivals.libvips)):
        method(paths[0], BOTH, "webp")  # Imports happen here.

    for size, (name, paths) in itertools.product((512, 256, 100), kinds.items()):
        mine, theirs = (
            min(measure(method, paths, [size], "jpeg")[0] for _ in range(2))
            for method in (ours, rivals.libvips)
        )
        label, note = f"{name} to one JPEG of {size}", f"libvips {theirs:.1f} ms"
        report(label, mine, "ms", at_most=1.15 * theirs + 2, note=note)

    for format in ("jpeg", "webp", "png"):
        mine, my_bytes = measure(ours, photos, BOTH, format)
        theirs, their_bytes = measure(rivals.libvips, photos, BOTH, format)
        note = f"{mine:.1f} ms against {theirs:.1f} ms"
        report(f"{format}, both sizes: speed against libvips", theirs / mine, "x", note=note)
        report(
            f"{format}, both sizes: bytes against libvips",
            my_bytes / their_bytes,
            "x",
            at_most=1.15,
        )

    values = [value for path in photos for value in psnrs(path)]
    report("median PSNR against an exact Lanczos", statistics.median(values), "dB", at_least=42)
    report("lowest PSNR", min(values), "dB", at_least=34)


if __name__ == "__main__":
    main()
