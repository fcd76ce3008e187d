"""JPEG that is not 8 bits deep: 12-bit, and lossless of 2 to 16 bits. Pillow reads neither."""

import math

from imagecodecs import jpeg8_decode

from thumbtrio.rendering.imaging.decoders.arrays import to_image
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.decoders.jpeg_header import Header
from thumbtrio.rendering.imaging.decoders.jpeg_scans import END_OF_IMAGE, Segment
from thumbtrio.rendering.imaging.picture import Picture


class DeepJpeg(Decoder):
    def __init__(self, source: bytes, header: Header, rest: list[Segment]) -> None:
        if header.frame.mode == "CMYK":
            raise ValueError(f"unsupported JPEG: CMYK of {header.frame.bits} bits")
        if rest[-1].marker != END_OF_IMAGE:
            raise ValueError(TRUNCATED)
        self._file = header.data + source[header.first_scan.start : rest[-1].start + 2]
        self.size, self.mode, self._bits = header.frame.size, header.frame.mode, header.frame.bits
        self.orientation, self.profile = header.orientation, header.profile

    def memory(self, shrink: float) -> int:
        # Two bytes for each sample, and up to four that libjpeg holds for it.
        return super().memory(shrink) + 6 * len(self.mode) * math.prod(self.size)

    def decode(self, shrink: float) -> Picture:
        return self._picture(to_image(jpeg8_decode(self._file), self.mode, self._bits))
