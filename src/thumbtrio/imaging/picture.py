"""Decoded pixels, and the upright sRGB views that thumbnails take of them."""

import attrs
from PIL import Image

from thumbtrio.imaging.colour import to_srgb
from thumbtrio.imaging.geometry import Box, Size, as_stored, turned

try:
    import cykooz_resizer as simd
except ImportError:  # It has no build for Linux on Arm, where Pillow's slower Lanczos serves.
    simd = None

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

    def view(self, box: Box, size: Size) -> Image.Image:
        """`box` of the upright picture at `size`, as RGB or RGBA with no metadata.

        Turning and colour come after shrinking, when there are few pixels left.
        """
        left, top, width, height = as_stored(box, self.orientation)
        across, down = self.extent
        left, top = left * across, top * down
        width, height = min(width * across, across - left), min(height * down, down - top)
        image = _resize(self.image, (left, top, width, height), turned(size, self.orientation))
        if self.orientation in _TO_UPRIGHT:
            image = image.transpose(_TO_UPRIGHT[self.orientation])
        image = to_srgb(image, self.profile)
        image.info = {}
        return image


def _resize(
    image: Image.Image, region: tuple[float, float, float, float], size: Size
) -> Image.Image:
    """Lanczos. Both resizers premultiply RGBA, so that hidden colours do not bleed."""
    left, top, width, height = region
    x, y = round(left), round(top)
    if max(abs(left - x), abs(top - y), abs(width - size[0]), abs(height - size[1])) < 1e-6:
        return image.crop((x, y, x + size[0], y + size[1]))
    if simd is None:
        right, bottom = min(left + width, image.width), min(top + height, image.height)
        return image.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))
    lanczos = simd.ResizeAlg.convolution(simd.FilterType.lanczos3)
    options = simd.ResizeOptions(lanczos, crop_box=simd.CropBox(*region))
    resized = Image.new(image.mode, size)
    simd.Resizer().resize_pil(image, resized, options)
    return resized
