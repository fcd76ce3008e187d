"""AVIF against our WebP at the default quality, and what facts add to a conversion."""

import io
import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

from PIL import Image, ImageChops, ImageStat

from benchmarks.harness import photos_parser, report
from thumbtrio import Format, Limits, Specification, render
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.imaging.colour import on_white
from thumbtrio.rendering.imaging.encoders import encode

SIZES = 256, 512
QUALITY = Specification(1, 1).quality


def least_cpu(*rivals: Callable[[], object]) -> list[float]:
    """Milliseconds for each, at its best of several turns."""
    best = [math.inf] * len(rivals)
    for _ in range(5):
        for index, work in enumerate(rivals):
            start = time.process_time()
            work()
            best[index] = min(best[index], (time.process_time() - start) * 1000)
    return best


def psnr(data: bytes, original: Image.Image) -> float:
    image = Image.open(io.BytesIO(data)).convert(original.mode)
    errors = ImageStat.Stat(ImageChops.difference(on_white(image), on_white(original))).rms
    return 10 * math.log10(255**2 / max(1e-3, statistics.mean(error**2 for error in errors)))


def compare_formats(sources: Sequence[bytes], size: int) -> None:
    rows = []
    for source in sources:
        [lossless] = render(source, [Specification(size, size, Format.PNG)])
        image = Image.open(io.BytesIO(lossless.data)).copy()
        encoders = [partial(encode, image, name, QUALITY) for name in (Format.AVIF, Format.WEBP)]
        files = [encoder() for encoder in encoders]
        rows.append([*map(len, files), *(psnr(f, image) for f in files), *least_cpu(*encoders)])
    avif, webp, avif_db, webp_db, avif_ms, webp_ms = map(statistics.mean, zip(*rows, strict=True))
    note = f"{avif / 1000:.1f} kB against {webp / 1000:.1f} kB"
    report(f"AVIF at {size}: bytes against WebP", avif / webp, "x", at_most=0.8, note=note)
    report(f"AVIF at {size}: PSNR below WebP", webp_db - avif_db, "dB", at_most=1)
    note = f"{avif_ms:.1f} ms against {webp_ms:.1f} ms"
    report(f"AVIF at {size}: CPU against WebP", avif_ms / webp_ms, "x", at_most=1, note=note)


def price_facts(sources: Sequence[bytes], transform: str) -> None:
    wanted = [Specification(size, size, transform=transform) for size in SIZES]

    def convert(source: bytes, with_facts: bool) -> None:
        Conversion(source, wanted, Limits(), with_facts=with_facts).run()

    rows = [least_cpu(partial(convert, s, False), partial(convert, s, True)) for s in sources]
    plain, with_facts = map(statistics.mean, zip(*rows, strict=True))
    added, note = 100 * (with_facts / plain - 1), f"{with_facts - plain:.2f} ms on {plain:.1f} ms"
    report(f"facts beside `{transform}`: CPU added", added, "%", at_most=2.5, note=note)


def main() -> None:
    sources = [path.read_bytes() for path in photos_parser(__doc__).parse_args().photos]
    for size in SIZES:
        compare_formats(sources, size)
    for transform in "thumbnail", "crop":
        price_facts(sources, transform)


if __name__ == "__main__":
    main()
