"""Radiance HDR, in RGBE or XYZE, lying in any of its eight ways."""

import contextlib
import math
import re

import numpy
from imagecodecs import rgbe_decode

from thumbtrio.rendering.imaging.decoders.arrays import Samples
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.decoders.light import LightDecoder

_RESOLUTION = re.compile(rb"\n\r?\n([-+][XY]) +(\d{1,9}) +([-+][XY]) +(\d{1,9}) *\r?\n")
_MAX_HEADER_BYTES = 2**16
_ORIENTATIONS = b"-Y+X", b"-Y-X", b"+Y-X", b"+Y+X", b"+X-Y", b"-X-Y", b"-X+Y", b"+X+Y"
_XYZ = 10  # Its number in ITU-T H.273.


def open_decoder(source: bytes) -> Decoder:
    return _Radiance(source)


class _Radiance(LightDecoder):
    def __init__(self, source: bytes) -> None:
        match = _RESOLUTION.search(source, 0, _MAX_HEADER_BYTES)
        if not match or match[1] + match[3] not in _ORIENTATIONS:
            raise ValueError("its header gives no size")
        header, self._pixels = source[: match.start()], source[match.end() :]
        self.size = int(match[4]), int(match[2])
        self.orientation = 1 + _ORIENTATIONS.index(match[1] + match[3])
        if b"FORMAT=32-bit_rle_xyze" in header:
            self.primaries = _XYZ
        elif named := re.search(rb"\nPRIMARIES=(.*)", header):
            with contextlib.suppress(ValueError):
                if len(points := tuple(map(float, named[1].split()))) == 8:
                    self.primaries = points

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + 12 * math.prod(self.size)

    def _load(self) -> None:
        self._samples = numpy.zeros((*self.size[::-1], 3), numpy.float32)
        rgbe_decode(self._pixels, header=False, rle=True, out=self._samples)

    def _planes(self, top: int, bottom: int) -> list[Samples]:
        return list(self._samples[top:bottom].transpose(2, 0, 1))
