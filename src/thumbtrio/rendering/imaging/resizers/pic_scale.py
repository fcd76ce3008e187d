"""pic-scale, for Linux on Arm. It cannot take part of a pixel, so Pillow resizes such regions."""

import pic_scale as library  # type: ignore[import-untyped]
from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.resizers.base import (
    PIECE_PIXELS,
    Kernel,
    Region,
    convolve_in_pillow,
    edges_of,
)

# How far, in pixels of the result, rounding the region may move an edge.
_TOLERANCE = 1 / 16
_FILTERS = {"bilinear": library.Resampling.BILINEAR, "lanczos": library.Resampling.LANCZOS}


def convolve(image: Image.Image, region: Region, size: Size, kernel: Kernel) -> Image.Image:
    width, height = region[2:]
    edges = edges_of(region, image)
    scales = 2 * (width / size[0], height / size[1])
    moved = max(abs(edge - round(edge)) / scale for edge, scale in zip(edges, scales, strict=True))
    if moved > _TOLERANCE:
        return convolve_in_pillow(image, region, size, kernel)

    def piece(source: Image.Image, box: tuple[int, int, int, int], to: Size) -> Image.Image:
        return _resize(source.crop(box), to, kernel)

    x0, y0, x1, y1 = map(round, edges)
    if width * height <= PIECE_PIXELS:
        return piece(image, (x0, y0, x1, y1), size)
    # Pieces need no overlap if each pass resizes only the side along which they are whole.
    lower, step = Image.new(image.mode, (x1 - x0, size[1]), None), 1 + PIECE_PIXELS // (y1 - y0)
    for x in range(x0, x1, step):
        end = min(x + step, x1)
        lower.paste(piece(image, (x, y0, end, y1), (end - x, size[1])), (x - x0, 0))
    resized, step = Image.new(image.mode, size, None), 1 + PIECE_PIXELS // lower.width
    for y in range(0, size[1], step):
        end = min(y + step, size[1])
        resized.paste(piece(lower, (0, y, lower.width, end), (size[0], end - y)), (0, y))
    return resized


def _resize(image: Image.Image, size: Size, kernel: Kernel) -> Image.Image:
    """As 16-bit bands: on most Arm processors, the 8-bit code brightens by up to 2 levels."""
    if image.mode == "RGBA":
        return _resize(image.convert("RGBa"), size, kernel).convert("RGBA")
    bands = (library.resize(band.convert("I;16"), size, _FILTERS[kernel]) for band in image.split())
    return Image.merge(image.mode, [band.convert("L") for band in bands])
