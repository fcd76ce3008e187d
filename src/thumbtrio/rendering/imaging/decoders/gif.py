import io

from PIL.GifImagePlugin import GifImageFile

from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder


def open_decoder(source: bytes) -> Decoder:
    return PillowDecoder(GifImageFile(io.BytesIO(source)))
