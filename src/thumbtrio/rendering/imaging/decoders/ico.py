"""An icon file is a directory of PNGs and bitmaps. The largest, then the deepest, is taken."""

import io

from PIL.BmpImagePlugin import DibImageFile
from PIL.IcoImagePlugin import IcoFile

from thumbtrio.rendering.imaging.decoders import png
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.png_chunks import SIGNATURE


def open_decoder(source: bytes) -> Decoder:
    # Pillow's own plugin would decode on opening, before any limit is checked.
    if len(source) < 6 + 16 * int.from_bytes(source[4:6], "little"):
        raise ValueError(TRUNCATED)
    icons = IcoFile(io.BytesIO(source))
    best = max(icons.entry, key=lambda entry: (entry.square, entry.color_depth))
    if source.startswith(SIGNATURE, best.offset):
        return png.open_decoder(source[best.offset :])
    return _Bitmap(icons, icons.entry.index(best), source[best.offset :])


class _Bitmap(Decoder):
    mode = "RGBA"
    has_alpha = True

    def __init__(self, icons: IcoFile, index: int, bitmap: bytes) -> None:
        self._icons, self._index = icons, index
        width, height_with_mask = DibImageFile(io.BytesIO(bitmap)).size
        self.size = width, height_with_mask // 2

    def decode(self, shrink: float) -> Picture:
        return self._picture(self._icons.frame(self._index))
