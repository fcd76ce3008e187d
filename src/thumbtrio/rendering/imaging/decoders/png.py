"""PNG. Only the chunks that make the picture reach a decoder, so no other can fail it."""

import io
import math
import struct
import zlib
from typing import Any

import attrs
import deflate
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from thumbtrio.rendering.imaging.decoders import png_colour
from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.exif import exif_orientation, exif_profile
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.png_chunks import COLOUR_TYPES, SIGNATURE, assemble, chunk

_PALETTE = 3
_MODES = {number: mode for mode, number in COLOUR_TYPES.items()} | {_PALETTE: "P"}
_MODES_BY_BANDS = {len(mode): mode for mode in COLOUR_TYPES}
_USED = {b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"eXIf", b"pHYs", b"CgBI", *png_colour.CHUNKS}
# Spreads the levels of video, 16 to 235, over all 256.
_FULL_RANGE = [min(255, max(0, round((level - 16) * 255 / 219))) for level in range(256)]
# libdeflate is twice as fast as zlib, but cannot stream. Larger pictures are not held twice.
_MAX_INFLATED_BYTES = 2**27
# For smaller pictures, importing NumPy takes longer than decoding in bands saves.
_MIN_BANDED_PIXELS = 2**18
# For each pass of an interlaced picture: left, top, and the steps across and down.
_ADAM7 = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)
_BAND_BYTES = 2**19
# With this much shrinking left to Lanczos, averaging does not show even in text.
_MARGIN = 3


def open_decoder(source: bytes) -> Decoder:
    chunks = _read_chunks(source)
    density = chunks.get(b"pHYs", b"")
    return with_density(_Png(chunks), int.from_bytes(density[:4]), int.from_bytes(density[4:8]))


class _Png(Decoder):
    def __init__(self, chunks: dict[bytes, bytes]) -> None:
        self._chunks = chunks
        if len(chunks[b"IHDR"]) != 13:
            raise ValueError("its header has the wrong length")
        width, height, depth, colour_type, interlaced = struct.unpack(">IIBBxxB", chunks[b"IHDR"])
        if colour_type not in _MODES or depth not in (1, 2, 4, 8, 16):
            raise ValueError(f"there is no PNG colour type {colour_type} of depth {depth}")
        self.size, self.mode = (width, height), _MODES[colour_type]
        self.has_alpha = "A" in self.mode or b"tRNS" in chunks
        self.orientation = exif_orientation(chunks.get(b"eXIf"))
        self._colour = colour = png_colour.colour_of(chunks)
        self.profile = colour.profile
        if not any(name in chunks for name in png_colour.CHUNKS):
            self.profile = exif_profile(chunks.get(b"eXIf"))
        # Xcode's variant: deflate with no zlib header, blue first, and premultiplied.
        self._is_apples = b"CgBI" in chunks

        self._inflated_bytes = _inflated_bytes(self.size, depth * len(self.mode), interlaced)
        has_colour_key = b"tRNS" in chunks and self.mode != "P"
        self._is_deep = depth == 16
        self._is_banded = (
            depth >= 8
            and width * height >= _MIN_BANDED_PIXELS
            and self._inflated_bytes <= _MAX_INFLATED_BYTES
            and not (interlaced or has_colour_key or self.mode == "P")
            and not (self._is_apples or colour.transfer)
        )
        # Pillow clamps 16-bit grey, and misses transparent colours that are not 8 bits deep.
        self._needs_libpng = bool(
            has_colour_key or (self._is_deep and self.mode == "L") or colour.transfer
        )

    def reduction(self, shrink: float) -> int:
        # Averaging bands as they arrive saves ever holding the whole picture.
        return max(1, int(shrink / _MARGIN)) if self._is_banded else 1

    def memory(self, shrink: float) -> int:
        is_inflated_whole = self._inflated_bytes <= _MAX_INFLATED_BYTES or self._is_apples
        inflated = self._inflated_bytes * is_inflated_whole
        rows = inflated if self._is_banded else 3 * inflated
        samples = 8 * math.prod(self.size) * (self._needs_libpng or self._is_apples)
        return super().memory(1) + 3 * len(self._chunks[b"IDAT"]) + rows + samples

    def decode(self, shrink: float) -> Picture:
        if self._is_banded:
            return self._decode_in_bands(self.reduction(shrink))
        if self._inflated_bytes <= _MAX_INFLATED_BYTES or self._is_apples:
            self._chunks[b"IDAT"] = bytes(deflate.zlib_compress(self._inflate(), 0))
        names = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
        kept = (chunk(name, self._chunks[name]) for name in names if name in self._chunks)
        file = b"".join((SIGNATURE, *kept, chunk(b"IEND", b"")))
        if self._needs_libpng:
            return self._picture(_decode_with_libpng(file, self._colour))
        return self._picture(PngImageFile(io.BytesIO(file)))

    def _picture(self, image: Image.Image, extent: tuple[float, float] | None = None) -> Picture:
        picture = super()._picture(image, extent)
        image = picture.image
        if self._is_apples and image.mode != "L":
            blue, green, red, *alpha = image.split()
            mode = "RGBa" if alpha else "RGB"
            image = Image.merge(mode, (red, green, blue, *alpha)).convert(image.mode)
        if self._colour.is_named and self.profile and image.mode == "L":
            image = image.convert("RGB")
        if not (self._colour.is_full_range or self._colour.transfer):
            alpha_levels = [*range(256)] * (image.mode == "RGBA")
            image = image.point(_FULL_RANGE * min(3, len(image.mode)) + alpha_levels)
        return attrs.evolve(picture, image=image)

    def _inflate(self) -> memoryview:
        packed = self._chunks[b"IDAT"]
        try:
            rows = memoryview(deflate.zlib_decompress(packed, self._inflated_bytes))
        except deflate.DeflateError:  # It also refuses what is harmless, such as a row too many.
            stream = zlib.decompressobj(-zlib.MAX_WBITS if self._is_apples else zlib.MAX_WBITS)
            try:
                rows = memoryview(stream.decompress(packed, self._inflated_bytes))
            except zlib.error as error:
                raise ValueError("its pixel data is invalid") from error
        if len(rows) < self._inflated_bytes:
            raise ValueError(TRUNCATED)
        return rows

    def _decode_in_bands(self, reduction: int) -> Picture:
        """Undo the row filters with libpng, which is twice as fast at it as Pillow.

        libpng takes only files, so each band of rows is wrapped as an uncompressed PNG that is
        small enough to stay in the cache. It starts with the row above, to which filters refer.
        """
        from imagecodecs import png_decode

        width, height = self.size
        stride = self._inflated_bytes // height
        rows = self._inflate()
        extent = width / reduction, height / reduction
        image = Image.new(self.mode, (math.ceil(extent[0]), math.ceil(extent[1])), None)
        above = bytes(1 + width * len(self.mode))
        step = reduction * math.ceil(_BAND_BYTES / stride / reduction)
        for top in range(0, height, step):
            count = min(step, height - top)
            band = rows[top * stride : (top + count) * stride]
            file = assemble(
                self.mode,
                (width, count + 1),
                above + (_high_bytes(band, count) if self._is_deep else band),
                level=0,
            )
            samples = png_decode(file)
            image.paste(_averaged(samples[1:], self.mode, reduction), (0, top // reduction))
            above = b"\0" + samples[-1].tobytes()
        return self._picture(image, extent)


def _averaged(samples: Any, mode: str, reduction: int) -> Image.Image:
    size = samples.shape[1], len(samples)
    if mode == "RGBA" and reduction > 1 and samples.view("<u4").min() >= 0xFF000000:
        # Most files with alpha are opaque, and need no premultiplying. As CMYK, they get none.
        averaged = Image.frombuffer("CMYK", size, samples.data, "raw", "CMYK", 0, 1).reduce(
            reduction
        )
        return Image.frombuffer(mode, averaged.size, averaged.tobytes(), "raw", mode, 0, 1)
    part = Image.frombuffer(mode, size, samples.data, "raw", mode, 0, 1)
    return part.reduce(reduction) if reduction > 1 else part


def _inflated_bytes(size: tuple[int, int], pixel_bits: int, interlaced: bool) -> int:
    total = 0
    for left, top, across, down in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if pixels := len(range(left, size[0], across)):
            total += (1 + math.ceil(pixels * pixel_bits / 8)) * len(range(top, size[1], down))
    return total


def _high_bytes(rows: memoryview, count: int) -> bytes:
    """Filters work byte by byte, so the high bytes of 16-bit rows are valid 8-bit rows."""
    import numpy

    table = numpy.frombuffer(rows, numpy.uint8).reshape(count, -1)
    return numpy.hstack((table[:, :1], table[:, 1::2])).tobytes()


def _decode_with_libpng(file: bytes, colour: png_colour.Colour) -> Image.Image:
    from imagecodecs import png_decode

    from thumbtrio.rendering.imaging.decoders.arrays import to_image
    from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

    samples = png_decode(file)
    if not colour.transfer:
        return to_image(samples, _MODES_BY_BANDS[samples[0, 0].size])
    if not colour.is_full_range:
        unit = 256 ** (samples.itemsize - 1)
        for row in samples.reshape(*samples.shape[:2], -1):
            levels = row[:, : 3 if row.shape[1] >= 3 else 1]
            levels[:] = (levels / unit - 16).clip(0, 219) / 219 * (256 * unit - 1) + 0.5
    return tone_mapped(samples, colour.transfer, colour.primaries)


def _read_chunks(source: bytes) -> dict[bytes, bytes]:
    """The chunks that we use, with all image data as one. A damaged optional one is left out."""
    chunks: dict[bytes, bytes] = {}
    image_data = []
    view, position, name = memoryview(source), len(SIGNATURE), b""
    while name != b"IEND" and position + 8 <= len(source):
        length, name = struct.unpack_from(">I4s", source, position)
        start, position = position + 8, position + 12 + length
        if name in _USED:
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
