"""TIFF: Pillow for samples of up to 8 bits in the layouts that it knows, libtiff for the rest."""

import io
import math

from PIL import Image, ImageChops
from PIL import TiffImagePlugin as tiff
from PIL.ExifTags import Base as Tag

from thumbtrio.imaging.decoders.base import TRUNCATED, Decoder, valid_orientation
from thumbtrio.imaging.picture import Picture
from thumbtrio.renderer import Cause, RenderError

_WHITE_IS_ZERO, _PALETTE, _YCBCR, _LAB = 0, 3, 6, 8
_MODES = {
    _WHITE_IS_ZERO: "L",
    1: "L",
    2: "RGB",
    _PALETTE: "P",
    5: "CMYK",
    _YCBCR: "RGB",
    _LAB: "LAB",
}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_PLANAR = 2


def open_decoder(source: bytes) -> Decoder:
    return _Tiff(source)


class _File(tiff.TiffImageFile):
    """Opens whatever the layout, and loads pixels as they are stored."""

    is_readable = False

    def _setup(self) -> None:
        # Without it, Pillow would report the upright size and turn the picture at full size.
        self.orientation = valid_orientation(self.tag_v2.pop(Tag.Orientation, 1))
        try:
            super()._setup()
            self.is_readable = True
        except (SyntaxError, KeyError, ValueError):
            self._size = self.tag_v2[Tag.ImageWidth], self.tag_v2[Tag.ImageLength]
            self._mode = "L"

    def load_prepare(self) -> None:
        # Our limits have been checked; Pillow's process-wide one does not apply.
        self.im = Image.core.new(self.mode, self.size)
        super().load_prepare()

    def load_end(self) -> None:
        pass


class _Tiff(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._file = file = _File(io.BytesIO(source))
        self._tags = tags = file.tag_v2
        self.size, self.orientation = (int(file.width), int(file.height)), file.orientation
        self._bits: int = max(tags.get(Tag.BitsPerSample, (1,)))
        self._bands: int = tags.get(Tag.SamplesPerPixel, 1)
        self._photometric: int = tags.get(Tag.PhotometricInterpretation, _WHITE_IS_ZERO)
        self._is_planar = tags.get(Tag.PlanarConfiguration) == _PLANAR and self._bands > 1
        if self._photometric not in _MODES:
            raise RenderError(
                Cause.UNSUPPORTED, f"TIFF colour space {self._photometric} is not supported"
            )
        self._for_pillow = file.is_readable and self._bits <= 8 and not self._is_planar
        self.mode = file.mode if self._for_pillow else _MODES[self._photometric]
        self._alpha: int = (tags.get(Tag.ExtraSamples) or (0,))[0]
        self.has_alpha = self._bands > Image.getmodebands(_MODES[self._photometric])
        if self._photometric != _LAB and isinstance(profile := tags.get(tiff.ICCPROFILE), bytes):
            self.profile = profile

        starts = tags.get(tiff.TILEOFFSETS) or tags.get(tiff.STRIPOFFSETS, ())
        lengths = tags.get(tiff.TILEBYTECOUNTS) or tags.get(tiff.STRIPBYTECOUNTS, ())
        ends = [start + length for start, length in zip(starts, lengths, strict=False)]
        if not self._for_pillow and max(ends, default=0) > len(source):
            raise ValueError(TRUNCATED)  # imagecodecs would return what there is.

    def memory(self, shrink: float) -> int:
        width, height = self.size
        pixel_bytes = self._bands * math.ceil(self._bits / 8)
        # libtiff decodes one strip or tile at a time, and a strip can be the whole picture.
        rows = self._tags.get(tiff.TILELENGTH) or min(
            height, self._tags.get(Tag.RowsPerStrip, height)
        )
        piece: int = self._tags.get(tiff.TILEWIDTH, width) * rows * pixel_bytes
        arrays = (
            0 if self._for_pillow else pixel_bytes + self._bands * (2 if self._bits <= 16 else 8)
        )
        return super().memory(shrink) + piece + arrays * width * height

    def decode(self, shrink: float) -> Picture:
        file = self._file
        del self._file  # So that it is freed as soon as it has been converted.
        return self._picture(file if self._for_pillow else self._decode_with_libtiff())

    def _decode_with_libtiff(self) -> Image.Image:
        import numpy
        from imagecodecs import tiff_decode

        from thumbtrio.imaging.decoders.arrays import to_image

        width, height = self.size
        samples = tiff_decode(self._source, index=0)
        if self._is_planar and samples.shape == (self._bands, height, width):
            samples = numpy.moveaxis(samples, 0, -1)
        samples = samples.reshape(height, width, -1)
        colours = Image.getmodebands(self.mode)
        if self._photometric == _PALETTE:
            palette = numpy.array(self._tags[Tag.ColorMap], numpy.uint16).reshape(3, -1).T
            image = to_image(palette[samples[..., 0]], "RGB")
        else:
            image = to_image(samples[..., :colours], self.mode, self._bits)
        if self._photometric == _WHITE_IS_ZERO:
            image = ImageChops.invert(image)
        if not (self.has_alpha and self._alpha in (_PREMULTIPLIED, _STRAIGHT)):
            return image
        alpha = to_image(samples[..., colours], "L", self._bits)
        mode = "RGBa" if self._alpha == _PREMULTIPLIED else "RGBA"
        return Image.merge(mode, (*image.convert("RGB").split(), alpha))
