import math

import pi_heif
from PIL import Image

from thumbtrio.imaging.decoders.base import Decoder
from thumbtrio.imaging.picture import Picture


def open_decoder(source: bytes) -> Decoder:
    return _Heic(source)


class _Heic(Decoder):
    """libheif turns the picture upright itself, so the EXIF orientation must not be applied."""

    def __init__(self, source: bytes) -> None:
        self._file = pi_heif.open_heif(source)
        self.size, self.mode, self.has_alpha = (
            self._file.size,
            self._file.mode,
            self._file.has_alpha,
        )
        self.profile = self._file.info.get("icc_profile")

    def memory(self, shrink: float) -> int:
        # The codec's planes, up to 16 bits deep, and two packed copies on the way to Pillow.
        return super().memory(shrink) + 12 * math.prod(self.size)

    def decode(self, shrink: float) -> Picture:
        file = self._file
        data = file.data  # Decoding can correct the size.
        return self._picture(
            Image.frombytes(file.mode, file.size, data, "raw", file.mode, file.stride)
        )
