import io
import math
import re

from PIL.AvifImagePlugin import AvifImageFile

from thumbtrio.rendering.imaging.decoders.base import HEIF_BYTES_PER_PIXEL, Decoder, PillowDecoder
from thumbtrio.rendering.imaging.profiles import named_in_heif

# The EXIF item is renamed, as a broken one would fail the picture. Orientation has its own boxes.
_EXIF_ITEM = re.compile(rb"(infe[\x02\x03]\0\0.{5,7})Exif", re.DOTALL)


def open_decoder(source: bytes) -> Decoder:
    return _Avif(source)


class _Avif(PillowDecoder):
    def __init__(self, source: bytes) -> None:
        super().__init__(AvifImageFile(io.BytesIO(_EXIF_ITEM.sub(rb"\1skip", source))))
        self.profile = self.profile or named_in_heif(source)

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + HEIF_BYTES_PER_PIXEL * math.prod(self.size)
