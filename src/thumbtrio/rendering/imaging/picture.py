"""Decoded pixels, and the upright views that thumbnails take of them."""

import math
import operator

import attrs
from PIL import Image, ImageChops

from thumbtrio.rendering.imaging.colour import to_srgb
from thumbtrio.rendering.imaging.geometry import Box, Size, as_stored, turned
from thumbtrio.rendering.imaging.resizers import resize

# How many pixels `is_busy` samples across and down. Primes, so that no pattern lines up with them.
_SAMPLES = 71, 67
# RMS difference between neighbours: sharp photographs reach 19, and pages of text start near 25.
_BUSY_CONTRAST = 20
_SQUARES = [level**2 for level in range(256)]
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@attrs.frozen
class Picture:
    # L, RGB, RGBA or CMYK.
    image: Image.Image
    # How much of `image` is picture: a reduced JPEG ends part-way through its last pixel.
    extent: tuple[float, float]
    orientation: int = 1
    profile: bytes | None = None

    def view(self, box: Box, size: Size) -> "Picture":
        """`box` of the upright picture at `size`. Turning comes last, when few pixels are left."""
        left, top, width, height = as_stored(box, self.orientation)
        across, down = self.extent
        left, top = left * across, top * down
        width, height = min(width * across, across - left), min(height * down, down - top)
        image = resize(self.image, (left, top, width, height), turned(size, self.orientation))
        if self.orientation in _TO_UPRIGHT:
            image = image.transpose(_TO_UPRIGHT[self.orientation])
        image.info = {}
        return Picture(image, size, profile=self.profile)

    def in_srgb(self) -> Image.Image:
        return to_srgb(self.image, self.profile)

    def is_busy(self, shrink: float) -> bool:
        """Whether it has fine contrast, like text or stripes, that will show after `shrink`.

        A reduced decode, harmless in a photograph, leaves moire and ragged letters in such a one.
        """
        width, height = self.image.width - 1, self.image.height - 1
        if min(width, height) < 1:
            return False
        grid = min(width, _SAMPLES[0]), min(height, _SAMPLES[1])
        here, *neighbours = (
            self.image.resize(grid, Image.Resampling.NEAREST, (x, y, x + width, y + height))
            for x, y in ((0, 0), (1, 0), (0, 1))
        )
        squares = sum(
            sum(
                map(
                    operator.mul,
                    _SQUARES,
                    ImageChops.difference(here, there).convert("L").histogram(),
                )
            )
            for there in neighbours
        )
        return math.sqrt(squares / math.prod(grid)) > _BUSY_CONTRAST * shrink
