"""cykooz.resizer, for x86-64 and macOS.

Its `resize_pil` would save a copy, but it reads Pillow's C structures at fixed offsets, and so
would crash with a release of Pillow that changes them.
"""

import math

import cykooz_resizer as library  # type: ignore[import-untyped]
from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.resizers.base import (
    PIECE_PIXELS,
    Kernel,
    Region,
    convolve_in_pillow,
)

# Each filter, and how many pixels of the result it reaches to either side.
_FILTERS = {
    "bilinear": (library.FilterType.bilinear, 1),
    "lanczos": (library.FilterType.lanczos3, 3),
}


def convolve(image: Image.Image, region: Region, size: Size, kernel: Kernel) -> Image.Image:
    left, top, width, height = region
    filter_type, reach = _FILTERS[kernel]
    algorithm = library.ResizeAlg.convolution(filter_type)
    pixel_type = library.PixelType.U8 if image.mode == "L" else library.PixelType.U8x4
    layout = "RGBX" if image.mode == "RGB" else image.mode  # As Pillow holds it, so a plain copy.
    resizer, resized = library.Resizer(), Image.new(image.mode, size, None)
    scale = height / size[1]
    x0, x1 = _span(left, width, reach * max(1, width / size[0]), image.width)
    step = size[1]
    if (x1 - x0) * image.height > PIECE_PIXELS:
        overlap = 2 * reach * max(1, scale) + 2
        step = int((PIECE_PIXELS / (x1 - x0) - overlap) / scale)
        if step < reach:  # So extreme a shrink that the bands would mostly repeat each other.
            return convolve_in_pillow(image, region, size, kernel)
    for row in range(0, size[1], step):
        rows, start = min(step, size[1] - row), top + row * scale
        y0, y1 = _span(start, rows * scale, reach * max(1, scale), image.height)
        band = image if (x1 - x0, y1 - y0) == image.size else image.crop((x0, y0, x1, y1))
        source = library.ImageData(*band.size, pixel_type, band.tobytes("raw", layout))
        result = library.ImageData(size[0], rows, pixel_type)
        box = library.CropBox(
            left - x0, start - y0, min(width, x1 - left), min(rows * scale, y1 - start)
        )
        options = library.ResizeOptions(algorithm, use_alpha=image.mode == "RGBA", crop_box=box)
        resizer.resize(source, result, options)
        part = Image.frombytes(image.mode, (size[0], rows), result.get_buffer(), "raw", layout)
        if rows == size[1]:
            return part
        resized.paste(part, (0, row))
    return resized


def _span(start: float, length: float, margin: float, side: int) -> tuple[int, int]:
    return max(0, math.floor(start - margin)), min(side, math.ceil(start + length + margin))
