"""pic-scale, for Linux on Arm. It takes neither CMYK nor part of a pixel: Pillow does those."""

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
    if image.mode == "CMYK" or moved > _TOLERANCE:
        return convolve_in_pillow(image, region, size, kernel)

    def piece(source: Image.Image, box: tuple[int, int, int, int], to: Size) -> Image.Image:
        resized: Image.Image = library.resize(source.crop(box), to, _FILTERS[kernel])
        return resized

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
