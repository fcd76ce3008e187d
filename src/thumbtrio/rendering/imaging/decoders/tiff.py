"""TIFF: Pillow for the ordinary layouts, and `tiff_samples` for all the others."""

import contextlib
import io
import math
import struct

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder, check_counts
from thumbtrio.rendering.imaging.exif import exif_profile, valid_orientation
from thumbtrio.rendering.imaging.picture import Picture

_PLANAR = 2
_UNCOMPRESSED = 1
_DEFLATE = 8, 32946
_WEBP = 50001
_BIG_ENDIAN_BIGTIFF = b"MM\0+"
# Pillow's process-wide limit on pixels is not ours to change, and tifffile has none.
_BEYOND_PILLOW = SyntaxError, OSError, ValueError, Image.DecompressionBombError, RuntimeWarning


def open_decoder(source: bytes) -> Decoder:
    if not source.startswith(_BIG_ENDIAN_BIGTIFF):
        with contextlib.suppress(*_BEYOND_PILLOW):
            file = TiffImageFile(io.BytesIO(source))
            if _suits_pillow(file, len(source)):
                density = file.tag_v2.get(Tag.XResolution), file.tag_v2.get(Tag.YResolution)
                return with_density(_Tiff(file, source), *density)
    from thumbtrio.rendering.imaging.decoders.tiff_samples import open_samples

    return open_samples(source)


def _suits_pillow(file: TiffImageFile, length: int) -> bool:
    tags = file.tag_v2
    depths, samples = tags.get(Tag.BitsPerSample, (1,)), tags.get(Tag.SamplesPerPixel, 1)
    pieces = (tags.get(tag, 0) for tag in (Tag.RowsPerStrip, Tag.TileWidth, Tag.TileLength))
    check_counts(samples, *depths, *pieces)
    # The first picture may be only a preview of another.
    if Tag.SubIFDs in tags or tags.get(Tag.NewSubfileType, 0) & 1 or tags.get(Tag.SubfileType) == 2:
        return False
    bits = max(depths)
    compression = tags.get(Tag.Compression)
    # tifffile inflates faster, which for a large file outweighs the time to import it.
    if compression == _WEBP or (compression in _DEFLATE and length > 2**20):
        return False
    if math.prod(file.size) > (Image.MAX_IMAGE_PIXELS or math.inf):
        return False
    if samples > 1 and tags.get(Tag.PlanarConfiguration) == _PLANAR:
        return (file.mode, samples, bits) == ("RGB", 3, 8)
    return bool(bits <= 8 or (bits == 16 and file.mode in ("RGB", "RGBA", "CMYK")))


def _without_orientation(source: bytes, directory: int) -> io.BytesIO:
    """A copy in which the first picture's orientation and XMP have unassigned tag numbers."""
    order = "<" if source.startswith(b"II") else ">"
    count_type, entry_bytes = ("Q", 20) if b"+" in source[2:4] else ("H", 12)
    (count,) = struct.unpack_from(order + count_type, source, directory)
    start = directory + struct.calcsize(count_type)
    file = io.BytesIO(source)
    for entry in range(start, min(start + count * entry_bytes, len(source) - 1), entry_bytes):
        (tag,) = struct.unpack_from(order + "H", source, entry)
        if tag in (Tag.Orientation, Tag.XMLPacket):
            file.seek(entry)
            file.write(struct.pack(order + "H", tag + 1))
    file.seek(0)
    return file


class _Tiff(PillowDecoder):
    def __init__(self, file: TiffImageFile, source: bytes) -> None:
        orientation = valid_orientation(file.tag_v2.get(Tag.Orientation))
        if file.getexif().get(Tag.Orientation, 1) != 1:
            # Pillow would turn the picture at full size. Turning the thumbnail costs far less.
            file = TiffImageFile(_without_orientation(source, file.tag_v2.offset or 0))
        super().__init__(file)
        self.orientation, self.profile = orientation, self.profile or exif_profile(source)
        # libtiff decodes one strip or tile at a time, and a strip can be the whole picture.
        tags = file.tag_v2
        rows = min(file.height, tags.get(Tag.RowsPerStrip, file.height))
        self._piece = tags.get(Tag.TileWidth, file.width), tags.get(Tag.TileLength, rows)
        bits: int = sum(tags.get(Tag.BitsPerSample, (1,)))
        is_compressed = tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED
        self._pixel_bytes = math.ceil(bits / 8) if is_compressed else 0

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + int(math.prod(self._piece)) * self._pixel_bytes

    def decode(self, shrink: float) -> Picture:
        try:
            return super().decode(shrink)
        except OSError as error:  # Pillow gives only libtiff's error number.
            raise ValueError("its pixel data is truncated or invalid") from error
