"""TIFF: Pillow for the ordinary layouts, and `tiff_samples` for all the others."""

import contextlib
import io
import math
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder
from thumbtrio.rendering.imaging.exif import valid_orientation

_PLANAR = 2
_DEFLATE = 8, 32946
_WEBP = 50001
_BIG_ENDIAN_BIGTIFF = b"MM\0+"
# Pillow's process-wide limit on pixels is not ours to change, and tifffile has none.
_BEYOND_PILLOW = SyntaxError, OSError, ValueError, Image.DecompressionBombError, RuntimeWarning


def open_decoder(source: bytes) -> Decoder:
    if not source.startswith(_BIG_ENDIAN_BIGTIFF):
        with contextlib.suppress(*_BEYOND_PILLOW):
            file = _File(io.BytesIO(source))
            if _suits_pillow(file, len(source)):
                return _Tiff(file)
    from thumbtrio.rendering.imaging.decoders.tiff_samples import TiffSamples

    return TiffSamples(source)


def _suits_pillow(file: TiffImageFile, length: int) -> bool:
    tags = file.tag_v2
    bits, samples = max(tags.get(Tag.BitsPerSample, (1,))), tags.get(Tag.SamplesPerPixel, 1)
    compression = tags.get(Tag.Compression)
    # tifffile inflates faster, which repays importing it for a large file.
    if compression == _WEBP or (compression in _DEFLATE and length > 2**20):
        return False
    if samples > 1 and tags.get(Tag.PlanarConfiguration) == _PLANAR:
        return (file.mode, samples, bits) == ("RGB", 3, 8)
    return bool(bits <= 8 or (bits == 16 and file.mode in ("RGB", "RGBA", "CMYK")))


class _File(TiffImageFile):
    """Loads pixels as they are stored: Pillow would turn them upright at full size."""

    def _setup(self) -> None:
        super()._setup()
        self._size = self.tag_v2[Tag.ImageWidth], self.tag_v2[Tag.ImageLength]
        self.orientation = valid_orientation(self.tag_v2.get(Tag.Orientation))

    def load(self) -> Any:
        try:
            return super().load()
        except OSError as error:  # Pillow gives only libtiff's error number.
            raise ValueError("its pixel data is truncated or invalid") from error

    def load_end(self) -> None:
        pass


class _Tiff(PillowDecoder):
    def __init__(self, file: _File) -> None:
        super().__init__(file)
        self.orientation = file.orientation
        # libtiff decodes one strip or tile at a time, and a strip can be the whole picture.
        tags = file.tag_v2
        rows = min(file.height, tags.get(Tag.RowsPerStrip, file.height))
        self._piece = tags.get(Tag.TileWidth, file.width), tags.get(Tag.TileLength, rows)
        bits: int = sum(tags.get(Tag.BitsPerSample, (1,)))
        self._pixel_bytes = math.ceil(bits / 8) if file.use_load_libtiff else 0

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + int(math.prod(self._piece)) * self._pixel_bytes
