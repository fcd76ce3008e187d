import io

from PIL.TgaImagePlugin import TgaImageFile

from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder
from thumbtrio.rendering.imaging.picture import Picture


def open_decoder(source: bytes) -> Decoder:
    return _Tga(TgaImageFile(io.BytesIO(source)))


class _Tga(PillowDecoder):
    def decode(self, shrink: float) -> Picture:
        picture = super().decode(shrink)
        # Many writers fill the fourth byte with zeros, whatever their header says of it.
        if picture.image.mode == "RGBA" and not picture.image.getbbox(alpha_only=True):
            return self._picture(picture.image.convert("RGB"))
        return picture
