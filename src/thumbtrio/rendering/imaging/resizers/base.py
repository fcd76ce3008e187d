"""What both resizers share."""

from typing import Literal

from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size

Region = tuple[float, float, float, float]  # Left, top, width and height, in pixels.
Kernel = Literal["bilinear", "lanczos"]

# The most pixels that are copied for a library at once.
PIECE_PIXELS = 2**20
# A piece is held as a crop, as bytes, in the library's own buffer, and premultiplied.
PIECE_BYTES_PER_PIXEL = 16


def edges_of(region: Region, image: Image.Image) -> tuple[float, float, float, float]:
    left, top, width, height = region
    return left, top, min(left + width, image.width), min(top + height, image.height)


def convolve_in_pillow(
    image: Image.Image, region: Region, size: Size, kernel: Kernel
) -> Image.Image:
    """Two to five times slower, but it takes any region."""
    return image.resize(size, Image.Resampling[kernel.upper()], edges_of(region, image))
