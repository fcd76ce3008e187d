"""Generated pictures, and ways to compare thumbnails with them."""

import io
import math
import random
import statistics
from pathlib import Path

import numpy
import tifffile
from PIL import Image, ImageChops, ImageStat

from thumbtrio import Specification, render
from thumbtrio.rendering.imaging.press import as_printed

COLOURS = (200, 40, 40), (40, 180, 60), (40, 60, 200), (230, 220, 60)
# quadrants(), stored on its side as a phone stores it.
HEIC = Path(__file__).with_name("quadrants-turned.heic").read_bytes()


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def quadrants(size=(96, 64)):
    image = Image.new("RGB", (2, 2))
    image.putdata(COLOURS)
    return image.resize(size, Image.Resampling.NEAREST)


def scene(size=(96, 64)):
    """Like a photograph: smooth colour, with less and less contrast at finer scales."""
    noise = random.Random(1)
    image = Image.new("RGB", size, "grey")
    for cell, weight in (max(size) // 3, 0.9), (24, 0.2), (4, 0.06):
        cells = size[0] // cell + 1, size[1] // cell + 1
        mode = "L" if cell == 4 else "RGB"
        layer = Image.frombytes(mode, cells, noise.randbytes(len(mode) * math.prod(cells)))
        image = Image.blend(image, layer.resize(size).convert("RGB"), weight)
    return image


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def thumbnail(source, width=4096, height=None, format="png", **options):
    """Lossless, and by default at the source's own size."""
    [result] = render(source, [Specification(width, height or width, format, **options)])
    image = opened(result.data)
    assert (image.size, image.format) == ((result.width, result.height), format.upper())
    return image


def psnr(image, expected):
    assert image.size == expected.size
    errors = ImageStat.Stat(ImageChops.difference(image.convert(expected.mode), expected)).rms
    return 10 * math.log10(255**2 / max(1e-6, statistics.mean(error**2 for error in errors)))


def light_of(image):
    signal = numpy.asarray(image) / 255
    return numpy.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def shown(image):
    return as_printed(image) if image.mode == "CMYK" else image


def fidelity(source, side):
    """PSNR against a full decode and an exact Lanczos resize."""
    image = thumbnail(source, side)
    whole = shown(opened(source)).convert("RGB")
    return psnr(image, whole.resize(image.size, Image.Resampling.LANCZOS))


def is_near(colour, expected, tolerance=3):
    return all(abs(a - b) <= tolerance for a, b in zip(colour, expected, strict=True))


def middle(image):
    return image.getpixel((image.width // 2, image.height // 2))
