"""TIFFs that are planar, deeper than 8 bits, or otherwise beyond Pillow, through tifffile."""

import io
import itertools
import math
import operator
from fractions import Fraction

import numpy
import tifffile
from PIL import Image, ImageChops
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from thumbtrio.rendering.imaging.colour import to_srgb
from thumbtrio.rendering.imaging.decoders.arrays import Samples, to_image
from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder, check_counts
from thumbtrio.rendering.imaging.exif import exif_profile, valid_orientation
from thumbtrio.rendering.imaging.picture import Picture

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
_MAX_PAGES_SEARCHED = 16


def open_samples(source: bytes) -> Decoder:
    pages = tifffile.TiffFile(io.BytesIO(source)).pages
    if not pages:
        raise ValueError(TRUNCATED)
    page = first = pages.first
    if first.is_reduced:
        following = itertools.chain(first.pages or (), pages)
        others = (each.aspage() for each in itertools.islice(following, _MAX_PAGES_SEARCHED))
        page = next((each for each in others if not (each.is_reduced or each.is_mask)), first)
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):  # It came without its name.
        from thumbtrio.rendering.imaging.decoders import raw

        return raw.open_decoder(source)
    decoder = _TiffSamples(page, len(source))
    # A preview that comes first holds the tags that describe both.
    orientation = page.tags.valueof("Orientation") or first.tags.valueof("Orientation")
    decoder.orientation = valid_orientation(orientation)
    profile = page.iccprofile or first.iccprofile or exif_profile(source)
    if decoder.mode != "LAB" and isinstance(profile, bytes):
        decoder.profile = profile
    return with_density(decoder, _density(page, "XResolution"), _density(page, "YResolution"))


def _density(page: tifffile.TiffPage, tag: str) -> Fraction | None:
    match page.tags.valueof(tag):
        case (int(pixels), int(length)) if length:
            return Fraction(pixels, length)
    return None


def _check_layout(page: tifffile.TiffPage, length: int) -> None:
    offsets, lengths = page.dataoffsets, page.databytecounts
    if isinstance(page.bitspersample, tuple) or page.dtype is None:
        raise ValueError(f"unsupported TIFF samples of {page.bitspersample} bits")
    check_counts(*page.shaped, *page.chunks, page.bitspersample, *offsets, *lengths)
    if not offsets or len(offsets) != len(lengths) or 0 in page.shaped:
        raise ValueError("its strips or tiles are missing")
    if max(map(operator.add, offsets, lengths)) > length:
        raise ValueError(TRUNCATED)


class _TiffSamples(Decoder):
    def __init__(self, page: tifffile.TiffPage, length: int) -> None:
        self._page = page
        _check_layout(page, length)
        if page.photometric not in _MODES:
            raise ValueError(f"unsupported TIFF colour space {page.photometric!r}")
        self.size, self.mode = (page.imagewidth, page.imagelength), _MODES[page.photometric]
        if self.mode == "YCbCr" and page.compression == tifffile.COMPRESSION.JPEG:
            self.mode = "RGB"
        self.has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHA_MODES
        if page.samplesperpixel < Image.getmodebands(self.mode) + self.has_alpha:
            raise ValueError("it has too few samples for its colour space")

    def memory(self, shrink: float) -> int:
        page = self._page
        # The samples; a strip or tile of them, twice; and a palette's 16-bit colours.
        piece = math.prod(page.chunks) * math.ceil(page.bitspersample / 8)
        pieces = 0 if page.is_contiguous else 2 * piece
        return super().memory(shrink) + page.nbytes + pieces + 6 * page.size * (self.mode == "P")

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

    def _colours(self, samples: Samples) -> Image.Image:
        page = self._page
        if self.mode == "P":
            palette, indices = numpy.asarray(page.colormap), samples[..., 0]
            if indices.dtype.kind == "b":
                indices = indices.view(numpy.uint8)
            if palette.ndim != 2 or indices.dtype.kind != "u" or indices.max() >= palette.shape[1]:
                raise ValueError("its palette is missing or too short")
            return to_image(palette.T[indices], "RGB")
        # As libvips and image editors write it, float RGB with no profile is linear.
        linear = self.mode == "RGB" and not self.profile
        image = to_image(samples, self.mode, page.bitspersample, linear=linear)
        return ImageChops.invert(image) if page.photometric == PHOTOMETRIC.MINISWHITE else image
