"""The scripts that a user would write instead, each with a thread for every core.

python rivals.py METHOD FORMAT TRANSFORM CORES SOURCE OUT SIZE...
"""

import io
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# One file per core is libvips's fastest arrangement for a batch.
os.environ["VIPS_CONCURRENCY"] = "1"
QUALITY = 85


def libvips(path: Path, sizes: Sequence[int], format: str, fit: bool = False) -> list[bytes]:
    """`thumbnail` once for each size."""
    return [_save(_thumbnail(path, size, fit), size, format, fit) for size in sizes]


def libvips_once(path: Path, sizes: Sequence[int], format: str, fit: bool = False) -> list[bytes]:
    """One decode for the largest size, from which the others are made."""
    largest = _thumbnail(path, max(sizes), fit).copy_memory()
    return [_save(largest.thumbnail_image(size, size="down"), size, format, fit) for size in sizes]


def full_decode(path: Path, sizes: Sequence[int], format: str, fit: bool = False) -> list[bytes]:
    """A full decode and a Lanczos resize for each size, with Pillow."""
    from PIL import Image, ImageOps

    files = []
    for size in sizes:
        image, file = Image.open(path).convert("RGB"), io.BytesIO()
        image.thumbnail((size, size), Image.Resampling.LANCZOS, reducing_gap=None)
        if fit:
            image = ImageOps.pad(image.convert("RGBA"), (size, size))
        image.save(file, format, quality=QUALITY)
        files.append(file.getvalue())
    return files


def pillow_heif_once(
    path: Path, sizes: Sequence[int], format: str, fit: bool = False
) -> list[bytes]:
    """One decode, and each size from the one before. It applies no profile, and does not pad."""
    import pillow_heif
    from PIL import Image

    image, files = pillow_heif.open_heif(path).to_pillow(), {}
    for size in sorted(sizes, reverse=True):
        image.thumbnail((size, size), Image.Resampling.LANCZOS)
        files[size] = io.BytesIO()
        image.save(files[size], format, quality=QUALITY)
    return [files[size].getvalue() for size in sizes]


def _thumbnail(path: Path, size: int, fit: bool):
    import pyvips

    pyvips.cache_set_max(0)
    return pyvips.Image.thumbnail(str(path), size, size="both" if fit else "down")


def _save(image, size: int, format: str, fit: bool) -> bytes:
    if fit:
        image = (image if image.hasalpha() else image.addalpha()).gravity("centre", size, size)
    quality = "" if format == "png" else f",Q={QUALITY}"
    return image.write_to_buffer(f".{format}[keep=none{quality}]")


def main() -> None:
    method, format, transform, cores, source, out, *sizes = sys.argv[1:]

    def convert(path: Path) -> None:
        files = globals()[method](path, [int(size) for size in sizes], format, transform == "fit")
        for size, data in zip(sizes, files, strict=True):
            Path(out, f"{path.name}.{size}.{format}").write_bytes(data)

    with ThreadPoolExecutor(int(cores)) as threads:
        list(threads.map(convert, sorted(Path(source).iterdir())))


if __name__ == "__main__":
    main()
