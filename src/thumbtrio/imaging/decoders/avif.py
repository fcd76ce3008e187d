import io
import math

from PIL.AvifImagePlugin import AvifImageFile

from thumbtrio.imaging.decoders.base import Decoder, PillowDecoder


def open_decoder(source: bytes) -> Decoder:
    return _Avif(AvifImageFile(io.BytesIO(source)))


class _Avif(PillowDecoder):
    def memory(self, shrink: float) -> int:
        # The codec's planes, up to 16 bits deep, and two packed copies on the way to Pillow.
        return super().memory(shrink) + 12 * math.prod(self.size)
