"""Decoded pixels, and the upright views that thumbnails take of them."""

import math
import operator

import attrs
from PIL import Image, ImageChops

from thumbtrio.rendering.imaging.colour import to_srgb
from thumbtrio.rendering.imaging.geometry import Box, Size, as_stored, turned

try:
    import cykooz_resizer as simd  # type: ignore[import-untyped]
except ImportError:  # It has no build for Linux on Arm, where Pillow's slower Lanczos serves.
    simd = None

Region = tuple[float, float, float, float]  # Left, top, width and height, in pixels.

# A great shrink begins with a kernel a third as wide. With this much left, that does not show.
_LEFT_TO_LANCZOS = 4
_COSTLY_PIXELS = 2**20
# Primes, so that no pattern lines up with them.
_SAMPLES = 71, 67
# Measured: sharp photographs reach 19, and pages of text start near 25.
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
        image = _resize(self.image, (left, top, width, height), turned(size, self.orientation))
        if self.orientation in _TO_UPRIGHT:
            image = image.transpose(_TO_UPRIGHT[self.orientation])
        image.info = {}
        return Picture(image, size, profile=self.profile)

    def in_srgb(self) -> Image.Image:
        return to_srgb(self.image, self.profile)

    def is_busy(self, shrink: float) -> bool:
        """Whether it has fine contrast, like text or stripes, that will show after `shrink`.

        Short cuts that a photograph hides leave moire and ragged letters in such a picture.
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


def _resize(image: Image.Image, region: Region, size: Size) -> Image.Image:
    """Lanczos. Both resizers premultiply RGBA, so that hidden colours do not bleed."""
    left, top, width, height = region
    x, y = round(left), round(top)
    if max(abs(left - x), abs(top - y), abs(width - size[0]), abs(height - size[1])) < 1e-6:
        return image.crop((x, y, x + size[0], y + size[1]))
    if simd is None:
        right, bottom = min(left + width, image.width), min(top + height, image.height)
        return image.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))
    shrink = min(width / size[0], height / size[1])
    if shrink >= 3 * _LEFT_TO_LANCZOS and width * height > _COSTLY_PIXELS:
        between = _LEFT_TO_LANCZOS * size[0], _LEFT_TO_LANCZOS * size[1]
        image, region = _convolve(image, region, between, "bilinear"), (0, 0, *between)
    return _convolve(image, region, size, "lanczos3")


def _convolve(image: Image.Image, region: Region, size: Size, kernel: str) -> Image.Image:
    algorithm = simd.ResizeAlg.convolution(getattr(simd.FilterType, kernel))
    options = simd.ResizeOptions(algorithm, crop_box=simd.CropBox(*region))
    resized = Image.new(image.mode, size)
    simd.Resizer().resize_pil(image, resized, options)
    return resized
