import math

import pi_heif  # type: ignore[import-untyped]
from PIL import Image

from thumbtrio.rendering.imaging.decoders.base import HEIF_BYTES_PER_PIXEL, Decoder
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.profiles import named_in_heif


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
        self.profile = self._file.info.get("icc_profile") or named_in_heif(source)

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + HEIF_BYTES_PER_PIXEL * math.prod(self.size)

    def decode(self, shrink: float) -> Picture:
        file = self._file
        data = file.data  # Decoding can correct the size.
        return self._picture(
            Image.frombytes(file.mode, file.size, data, "raw", file.mode, file.stride)
        )
