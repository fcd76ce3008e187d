"""PNG. Only the chunks that make the picture reach a decoder, so no other can fail it."""

import contextlib
import io
import math
import struct
import zlib

import deflate
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from thumbtrio.imaging.decoders.base import TRUNCATED, Decoder, exif_orientation
from thumbtrio.imaging.picture import Picture
from thumbtrio.imaging.png_chunks import COLOUR_TYPES, SIGNATURE, assemble, chunk
from thumbtrio.imaging.profiles import profile_for

_PALETTE = 3
_MODES = {number: mode for mode, number in COLOUR_TYPES.items()} | {_PALETTE: "P"}
_MODES_BY_BANDS = {len(mode): mode for mode in COLOUR_TYPES}
_MAX_PROFILE_BYTES = 16 * 2**20
# Smaller pictures do not repay importing NumPy; larger ones should not be held twice.
_BANDED_PIXELS = range(2**18, 2**26)
_BAND_BYTES = 2**19


def open_decoder(source: bytes) -> Decoder:
    return _Png(source)


class _Png(Decoder):
    def __init__(self, source: bytes) -> None:
        self._chunks = chunks = _read_chunks(source)
        width, height, self._depth, colour_type, self._interlaced = struct.unpack(
            ">IIBBxxB", chunks[b"IHDR"]
        )
        if colour_type not in _MODES:
            raise ValueError(f"there is no PNG colour type {colour_type}")
        self.size, self.mode = (width, height), _MODES[colour_type]
        self.has_alpha = "A" in self.mode or b"tRNS" in chunks
        self.orientation = exif_orientation(chunks.get(b"eXIf"))
        self.profile = profile_for(int.from_bytes(chunks.get(b"cICP", b"")[:1]))
        with contextlib.suppress(KeyError, zlib.error):
            packed = chunks[b"iCCP"].partition(b"\0\0")[2]
            self.profile = zlib.decompressobj().decompress(packed, _MAX_PROFILE_BYTES)

        # Pillow clamps 16-bit grey, and misses transparent colours that are not 8 bits deep.
        self._needs_libpng = self._depth == 16 or (b"tRNS" in chunks and self.mode != "P")
        self._is_banded = (
            self._depth == 8
            and width * height in _BANDED_PIXELS
            and not (self._interlaced or self._needs_libpng or self.mode == "P")
        )

    def memory(self, shrink: float) -> int:
        bands = len(self.mode) + (b"tRNS" in self._chunks)
        extra = 3 * bands if self._needs_libpng else bands if self._is_banded else 0
        return (
            super().memory(shrink) + extra * math.prod(self.size) + 3 * len(self._chunks[b"IDAT"])
        )

    def decode(self, shrink: float) -> Picture:
        if self._is_banded:
            # libdeflate also refuses faults that do no harm, such as data after the last row.
            with contextlib.suppress(deflate.DeflateError):
                return self._picture(self._decode_in_bands())
        names = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
        kept = [chunk(name, self._chunks[name]) for name in names if name in self._chunks]
        file = b"".join((SIGNATURE, *kept, chunk(b"IEND", b"")))
        if self._needs_libpng:
            return self._picture(_decode_with_libpng(file))
        return self._picture(PngImageFile(io.BytesIO(file)))

    def _decode_in_bands(self) -> Image.Image:
        """Inflate with libdeflate, which is twice as fast as zlib, and unfilter with libpng.

        libpng takes only files, so each band of rows is wrapped as an uncompressed PNG that is
        small enough to stay in the cache. It starts with the row above, to which filters refer.
        """
        from imagecodecs import png_decode

        width, height = self.size
        stride = 1 + width * len(self.mode)
        rows = memoryview(deflate.zlib_decompress(self._chunks[b"IDAT"], stride * height))
        if len(rows) < stride * height:
            raise ValueError(TRUNCATED)
        image = Image.new(self.mode, self.size, None)
        above = bytes(stride)
        step = math.ceil(_BAND_BYTES / stride)
        for top in range(0, height, step):
            band = above + rows[top * stride : (top + step) * stride]
            count = len(band) // stride - 1
            samples = png_decode(assemble(self.mode, (width, count + 1), band, level=0))
            image.paste(Image.frombytes(self.mode, (width, count), samples[1:].data), (0, top))
            above = b"\0" + samples[-1].tobytes()
        return image


def _decode_with_libpng(file: bytes) -> Image.Image:
    from imagecodecs import png_decode

    from thumbtrio.imaging.decoders.arrays import to_image

    samples = png_decode(file)
    return to_image(samples, _MODES_BY_BANDS[samples[0, 0].size])


def _read_chunks(source: bytes) -> dict[bytes, bytes]:
    """The chunks that we use, with all image data as one. A damaged optional one is left out."""
    chunks: dict[bytes, bytes] = {}
    image_data = []
    view, position, name = memoryview(source), len(SIGNATURE), b""
    while name != b"IEND" and position + 8 <= len(source):
        length, name = struct.unpack_from(">I4s", source, position)
        start, position = position + 8, position + 12 + length
        if name in (b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"iCCP", b"cICP", b"eXIf"):
            checksum = deflate.crc32(view[start - 4 : position - 4]).to_bytes(4)
            if checksum != view[position - 4 : position]:
                if name.isupper():
                    raise ValueError(
                        TRUNCATED if position > len(source) else f"bad checksum in {name.decode()}"
                    )
            elif name == b"IDAT":
                image_data.append(view[start : position - 4])
            else:
                chunks.setdefault(name, source[start : position - 4])
    if b"IHDR" not in chunks or not image_data:
        raise ValueError("it has no image data" if name == b"IEND" else TRUNCATED)
    return chunks | {b"IDAT": b"".join(image_data)}
