"""Lanczos resizing with SIMD. No one library both takes a fractional region and runs everywhere.

Both libraries are handed pixels a piece at a time, so that a large picture is never held twice.
Both premultiply RGBA, so that hidden colours do not bleed.
"""

import os

from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.resizers.base import Region

# pyproject.toml has the same condition.
if os.uname().machine == "aarch64":
    from thumbtrio.rendering.imaging.resizers.pic_scale import convolve
else:
    from thumbtrio.rendering.imaging.resizers.cykooz import convolve

# A large shrink starts with bilinear, which is cheaper. It leaves this factor to Lanczos.
_LEFT_TO_LANCZOS = 4
_COSTLY_PIXELS = 2**20


def resize(image: Image.Image, region: Region, size: Size) -> Image.Image:
    """`image` is L, RGB, RGBA or CMYK."""
    left, top, width, height = region
    x, y = round(left), round(top)
    if max(abs(left - x), abs(top - y), abs(width - size[0]), abs(height - size[1])) < 1e-6:
        return image.crop((x, y, x + size[0], y + size[1]))
    shrink = min(width / size[0], height / size[1])
    if shrink >= 3 * _LEFT_TO_LANCZOS and width * height > _COSTLY_PIXELS:
        between = _LEFT_TO_LANCZOS * size[0], _LEFT_TO_LANCZOS * size[1]
        image, region = convolve(image, region, between, "bilinear"), (0, 0, *between)
    return convolve(image, region, size, "lanczos")
