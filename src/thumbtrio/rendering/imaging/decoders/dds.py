"""DDS textures. Only the smallest mipmap level that is large enough is read."""

import math
from typing import BinaryIO

import numpy
from imagecodecs import bcn_decode
from PIL import Image

from thumbtrio.rendering.imaging.decoders.arrays import Samples
from thumbtrio.rendering.imaging.decoders.base import Decoder, read_exactly
from thumbtrio.rendering.imaging.decoders.dds_header import read_header
from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

# A level is often a plain average, which aliases unless Lanczos has some shrinking left to do.
_MARGIN = 2
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_BLOCK_MODES = {4: "L", 5: "RGB"}


def open_decoder(file: BinaryIO) -> Decoder:
    return _Dds(file)


class _Dds(Decoder):
    mode = "RGBA"
    has_alpha = True

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._header = file, read_header(file)
        self._start = file.tell()
        self.size, self._layout = self._header.size, self._header.layout

    def _level(self, shrink: float) -> int:
        return max(0, min(self._header.levels - 1, math.floor(math.log2(shrink / _MARGIN))))

    def _size_of(self, level: int) -> Size:
        return max(1, self.size[0] >> level), max(1, self.size[1] >> level)

    def reduction(self, shrink: float) -> int:
        return 1 << self._level(shrink)

    def memory(self, shrink: float) -> int:
        size, layout = self._size_of(self._level(shrink)), self._layout
        working = 24 if layout.masks else 8 if layout.block == 6 or layout.sample else 0
        return super().memory(shrink) + 2 * layout.length(size) + working * math.prod(size)

    def decode(self, shrink: float) -> Picture:
        level, layout = self._level(shrink), self._layout
        self._file.seek(self._start + sum(layout.length(self._size_of(n)) for n in range(level)))
        size = self._size_of(level)
        data = read_exactly(self._file, layout.length(size))
        if layout.masks:
            image = _unpacked(data, size, layout.bits // 8, layout.masks)
        elif layout.sample or layout.block == 6:
            image = tone_mapped(self._light(data, size))
        else:
            image = self._decompressed(data, size)
        if image.mode == "RGBA":
            # A texture's fourth channel is often unused, and zero.
            if self._header.is_opaque or not image.getbbox(alpha_only=True):
                image = image.convert("RGB")
            elif self._header.is_premultiplied:
                image = Image.merge("RGBa", image.split()).convert("RGBA")
        return self._picture(image)

    def _decompressed(self, data: bytes, size: Size) -> Image.Image:
        number = self._layout.block
        if self._layout.is_signed:  # Flipping the sign bit of both end points makes them unsigned.
            blocks = numpy.frombuffer(data, numpy.uint8).reshape(-1, 8).copy()
            blocks[:, :2] ^= 0x80
            data = blocks.tobytes()
        return Image.frombytes(_BLOCK_MODES.get(number, "RGBA"), size, data, "bcn", number, "")

    def _light(self, data: bytes, size: Size) -> Samples:
        (width, height), layout = size, self._layout
        if layout.block:  # Pillow would clip BC6H to 8 bits.
            shape = 4 * math.ceil(height / 4), 4 * math.ceil(width / 4), 3
            samples = bcn_decode(data, -6 if layout.is_signed else 6, shape=shape)
            return numpy.asarray(samples)[:height, :width]
        light = numpy.frombuffer(data, layout.sample).reshape(height, width, -1)
        return numpy.pad(light, ((0, 0), (0, 0), (0, 1))) if light.shape[2] == 2 else light


def _unpacked(data: bytes, size: Size, length: int, masks: tuple[int, ...]) -> Image.Image:
    """`length` is the bytes of a pixel."""
    stored = numpy.frombuffer(data, numpy.uint8).reshape(size[1], size[0], length)
    wide = numpy.pad(stored, ((0, 0), (0, 0), (0, 1))) if length == 3 else stored
    pixels = wide.view(f"<u{wide.shape[2]}")[..., 0]
    bands = []
    for mask in masks:
        if mask >> 8 * length:
            raise ValueError("a colour mask is wider than its pixel")
        depth = min(8, mask.bit_count())
        levels = ((pixels & mask) >> mask.bit_length() - depth).astype(numpy.uint8)
        scale = 255 / max(1, 2**depth - 1)
        bands.append(
            Image.fromarray(levels).point([min(255, round(n * scale)) for n in range(256)])
        )
    return Image.merge(_MODES[len(bands)], bands)
