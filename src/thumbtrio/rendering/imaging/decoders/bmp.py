import io

from PIL.BmpImagePlugin import BmpImageFile

from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder


def open_decoder(source: bytes) -> Decoder:
    return PillowDecoder(BmpImageFile(io.BytesIO(source)))
