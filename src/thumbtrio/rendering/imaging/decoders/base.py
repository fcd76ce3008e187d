"""What all decoders share."""

import math
from numbers import Integral
from typing import BinaryIO

from PIL import Image

from thumbtrio.rendering.imaging.exif import exif_orientation
from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.resizers.base import PIECE_BYTES_PER_PIXEL, PIECE_PIXELS

TRUNCATED = "the file is truncated"
# The mode in which an opaque picture is resized, where that is not RGB.
_RESIZABLE = {"1": "L", "L": "L", "CMYK": "CMYK"}


def check_counts(*values: object) -> None:
    """For TIFF, whose damaged tags reach us as text, fractions or tuples."""
    if not all(isinstance(value, Integral) and int(value) >= 0 for value in values):
        raise ValueError("a tag that must be a whole number is not")


class Decoder:
    """Construction reads headers only. A damaged file raises ValueError, then or later.

    `shrink` is how much smaller than the source the most detailed thumbnail will be.
    """

    size: Size
    mode: str
    has_alpha = False
    orientation = 1
    profile: bytes | None = None

    def reduction(self, shrink: float) -> float:
        """How much smaller than `size` the decoded picture is."""
        return 1

    def memory(self, shrink: float) -> int:
        """The most bytes in use at once, from decoding until the picture has been resized."""
        if self.has_alpha:
            per_pixel = 8  # Resizing can make a premultiplied copy.
        else:
            per_pixel = {"L": 1, "1": 2, "RGB": 4, "CMYK": 4, "P": 5}.get(self.mode, 8)
        pixels = math.prod(self.size) / self.reduction(shrink) ** 2
        return math.ceil(pixels * per_pixel + min(pixels, PIECE_PIXELS) * PIECE_BYTES_PER_PIXEL)

    def decode(self, shrink: float) -> Picture:
        raise NotImplementedError

    def _picture(self, image: Image.Image, extent: tuple[float, float] | None = None) -> Picture:
        image.load()
        mode = "RGBA" if image.has_transparency_data else _RESIZABLE.get(image.mode, "RGB")
        if mode != image.mode:
            image = image.convert(mode)
        return Picture(image, extent or image.size, self.orientation, self.profile)


class PillowDecoder(Decoder):
    """Decodes an image that one of Pillow's plugins has opened, at full size."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self.size, self.mode, self.has_alpha = image.size, image.mode, image.has_transparency_data
        self.orientation = exif_orientation(image.info.get("exif"))
        if isinstance(profile := image.info.get("icc_profile"), bytes):
            self.profile = profile

    def decode(self, shrink: float) -> Picture:
        image = self._image
        del self._image  # So that it is freed as soon as it has been converted.
        return self._picture(image)


class VectorDecoder(Decoder):
    """Its `size` is nominal. It draws at `canvas`, which is set before anything else is asked."""

    canvas: Size

    def reduction(self, shrink: float) -> float:
        return math.sqrt(math.prod(self.size) / math.prod(self.canvas))


def read_exactly(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise ValueError(TRUNCATED)
    return data
