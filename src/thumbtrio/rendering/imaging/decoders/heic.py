import math
import re

import pi_heif  # type: ignore[import-untyped]
from PIL import Image

from thumbtrio.rendering.imaging.decoders.base import HEIF_BYTES_PER_PIXEL, Decoder
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.profiles import named_in_heif

# Links a picture to its metadata, which we never read. pi-heif crashes if its type is not UTF-8.
_METADATA_LINK = re.compile(rb"cdsc(?<=\0\0..cdsc)", re.DOTALL)


def open_decoder(source: bytes) -> Decoder:
    return _Heic(source)


class _Heic(Decoder):
    """libheif turns the picture upright itself, so the EXIF orientation must not be applied."""

    def __init__(self, source: bytes) -> None:
        self._file = pi_heif.open_heif(_METADATA_LINK.sub(b"skip", source))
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
