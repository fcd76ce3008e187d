import io

from PIL.BmpImagePlugin import BmpImageFile

from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder


def open_decoder(source: bytes) -> Decoder:
    file = BmpImageFile(io.BytesIO(source))
    return with_density(PillowDecoder(file), *file.info.get("dpi", (1, 1)))
