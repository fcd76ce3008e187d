import io
import math
import re
from contextlib import suppress

from PIL.AvifImagePlugin import AvifImageFile

from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder
from thumbtrio.rendering.imaging.decoders.heif_boxes import Heif
from thumbtrio.rendering.imaging.decoders.heif_layout import Layout, Nclx
from thumbtrio.rendering.imaging.profiles import HDR_TRANSFERS, profile_for

# The EXIF item is renamed, as a broken one would fail the picture. Orientation has its own boxes.
_EXIF_ITEM = re.compile(rb"(infe[\x02\x03]\0\0.{5,7})Exif", re.DOTALL)
# The codec's planes, and two packed copies on their way to Pillow.
_BYTES_PER_PIXEL = 14


def open_decoder(source: bytes) -> Decoder:
    nclx = None
    # A sequence needs no still picture, and damage is for the decoder to name.
    with suppress(ValueError):
        file = Heif(source)
        nclx = Layout(file, file.primary).nclx
    if nclx and nclx.transfer in HDR_TRANSFERS:  # Pillow's 8 bits are too few for it.
        from thumbtrio.rendering.imaging.decoders import heic

        return heic.open_decoder(source)
    return _Avif(source, nclx)


class _Avif(PillowDecoder):
    def __init__(self, source: bytes, nclx: Nclx | None) -> None:
        super().__init__(AvifImageFile(io.BytesIO(_EXIF_ITEM.sub(rb"\1skip", source))))
        if nclx and not self.profile:
            self.profile = profile_for(nclx.primaries, nclx.transfer)

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + _BYTES_PER_PIXEL * math.prod(self.size)
