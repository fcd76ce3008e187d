"""JPEG 2000, as a JP2 file or a bare codestream, from only the resolution levels needed."""

import io
import math
import re
import struct
from typing import cast

from PIL import Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.picture import Picture

# The wavelet's low-pass filter aliases unless Lanczos has some shrinking left to do.
_MARGIN = 1.5
_START = b"\xff\x4f\xff\x51"
_CODING_STYLE, _COMPONENT_STYLE, _START_OF_TILE = 0xFF52, 0xFF53, 0xFF90
# A colour box that holds an ICC profile.
_PROFILE = re.compile(rb"(....)colr[\x02\x03]..", re.DOTALL)


def open_decoder(source: bytes) -> Decoder:
    return _Jpeg2000(source)


class _File(Jpeg2KImageFile):
    def discard_levels(self, count: int) -> None:
        """Pillow's own `reduce` rounds the size to the nearest, where the format rounds it up."""
        self._size = math.ceil(self.width / 2**count), math.ceil(self.height / 2**count)
        codec, _, *rest = cast("tuple[object, ...]", self.tile[0].args)
        self.tile = [self.tile[0]._replace(extents=(0, 0, *self.size), args=(codec, count, *rest))]


class _Jpeg2000(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        file = _File(io.BytesIO(source))
        self.size, self.mode, self.has_alpha = file.size, file.mode, file.has_transparency_data
        start = source.find(_START, max(0, source.find(b"jp2c")) if file.codec == "jp2" else 0)
        if start < 0 or len(source) < start + 42:
            raise ValueError(TRUNCATED)
        right, bottom, left, top, *tile, self._components = struct.unpack_from(
            ">6I8xH", source, start + 8
        )
        if (right - left, bottom - top) != self.size:
            raise ValueError("its two headers give different sizes")
        self._tile_pixels: int = min(math.prod(tile), math.prod(self.size))
        self._tiles: int = math.prod(self.size) // max(1, self._tile_pixels)
        components = source[start + 42 : start + 42 + 3 * self._components]
        is_subsampled = set(components[1::3] + components[2::3]) != {1}
        can_reduce = not (left or top or is_subsampled or self.mode in ("P", "PA"))
        self._levels = _levels(source, start + 2) if can_reduce else 0
        if match := _PROFILE.search(source, 0, start):
            self.profile = source[match.end() : match.start() + int.from_bytes(match[1])]

    def reduction(self, shrink: float) -> int:
        return 1 << max(0, min(self._levels, math.floor(math.log2(shrink / _MARGIN))))

    def memory(self, shrink: float) -> int:
        # OpenJPEG holds a tile as 32-bit samples, and Pillow copies it.
        tile: int = self._tile_pixels * self._components * 8 // self.reduction(shrink) ** 2
        index: int = self._tile_pixels * self._components // 4 + 10_000 * self._tiles
        return super().memory(shrink) + tile + index + len(self._source)

    def decode(self, shrink: float) -> Picture:
        reduction = self.reduction(shrink)
        file = _File(io.BytesIO(self._source))
        file.discard_levels(reduction.bit_length() - 1)
        image: Image.Image = file
        if image.mode == "I;16":
            image = Image.frombytes("L", image.size, image.tobytes(), "raw", "L;16")
        return self._picture(image, (self.size[0] / reduction, self.size[1] / reduction))


def _levels(source: bytes, position: int) -> int:
    """How many times the picture was halved, by the codestream's main header."""
    levels = []
    while len(segment := source[position : position + 10]) == 10:
        marker, length = struct.unpack_from(">HH", segment)
        if marker == _START_OF_TILE:
            break
        if marker in (_CODING_STYLE, _COMPONENT_STYLE):
            levels.append(segment[9 if marker == _CODING_STYLE else 6])
        position += 2 + length
    return min(levels, default=0)
