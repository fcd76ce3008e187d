"""TIFFs that are planar, deeper than 8 bits, or otherwise beyond Pillow, through tifffile."""

import io
import math
from typing import Any

import numpy
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageChops
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from thumbtrio.imaging.colour import to_srgb
from thumbtrio.imaging.decoders.arrays import to_image
from thumbtrio.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.imaging.exif import valid_orientation
from thumbtrio.imaging.picture import Picture

_MODES: dict[int, str] = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
_ALPHA_MODES: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "RGBa", EXTRASAMPLE.UNASSALPHA: "RGBA"}


class TiffSamples(Decoder):
    def __init__(self, source: bytes) -> None:
        pages = tifffile.TiffFile(io.BytesIO(source)).pages
        if not pages:
            raise ValueError(TRUNCATED)
        self._page = page = pages.first
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(source):
            raise ValueError(TRUNCATED)
        if page.photometric not in _MODES:
            raise ValueError(f"unsupported TIFF colour space {page.photometric!r}")
        self.size, self.mode = (page.imagewidth, page.imagelength), _MODES[page.photometric]
        if self.mode == "YCbCr" and page.compression == tifffile.COMPRESSION.JPEG:
            self.mode = "RGB"
        self.has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHA_MODES
        self.orientation = valid_orientation(page.tags.valueof("Orientation"))
        if self.mode != "LAB" and isinstance(page.iccprofile, bytes):
            self.profile = page.iccprofile

    def memory(self, shrink: float) -> int:
        page = self._page
        is_integer = page.dtype is not None and page.dtype.kind in "ub" and page.bitspersample <= 16
        # The samples; a strip or tile of them, twice; and their copies on the way to 8 bits.
        piece = math.prod(page.chunks) * math.ceil(page.bitspersample / 8)
        copies = page.size * (2 if is_integer and self.mode != "LAB" else 16)
        return super().memory(shrink) + page.nbytes + 2 * piece + copies

    def decode(self, shrink: float) -> Picture:
        page, bands = self._page, Image.getmodebands(self.mode)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else numpy.moveaxis(planes[..., 0], 0, -1)
        image = self._colours(samples[..., :bands])
        if self.has_alpha:
            alpha = to_image(samples[..., bands], "L", page.bitspersample)
            if self.mode == "CMYK":  # No mode holds both ink and alpha.
                image, self.profile = to_srgb(image, self.profile), None
            mode = _ALPHA_MODES[page.extrasamples[0]]
            image = Image.merge(mode, (*image.convert("RGB").split(), alpha))
        return self._picture(image)

    def _colours(self, samples: NDArray[Any]) -> Image.Image:
        page = self._page
        if self.mode == "P":
            return to_image(numpy.asarray(page.colormap).T[samples[..., 0]], "RGB")
        if self.mode == "LAB" and samples.dtype.kind == "f":
            scaled = (samples * numpy.array((2.55, 1, 1), numpy.float32)).round()
            return to_image(
                scaled.clip((0, -128, -128), (255, 127, 127))
                .astype(numpy.int16)
                .astype(numpy.uint8),
                "LAB",
            )
        if self.mode == "LAB":  # Lightness is unsigned and the rest signed, whatever the tags say.
            samples = samples.view(f"u{samples.itemsize}")
        # As libvips and image editors write it, float RGB with no profile is linear.
        linear = self.mode == "RGB" and not self.profile
        image = to_image(samples, self.mode, page.bitspersample, linear=linear)
        return ImageChops.invert(image) if page.photometric == PHOTOMETRIC.MINISWHITE else image
