"""The first page of a PDF, on white, with its annotations and form fields, through PDFium."""

import math
import threading
import weakref
from typing import BinaryIO

import pypdfium2
from PIL import Image
from pypdfium2 import raw

from thumbtrio.rendering.imaging.decoders.base import Decoder, VectorDecoder
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.protocol import Cause, RenderError

# PDFium allows one call at a time in a process. The collector may close a document at any time.
_LOCK = threading.RLock()
_LOCKED = {
    raw.FPDF_ERR_PASSWORD: "the PDF is locked with a password",
    raw.FPDF_ERR_SECURITY: "the PDF is locked with an unsupported kind of encryption",
}
_FLAGS = raw.FPDF_ANNOT | raw.FPDF_RENDER_LIMITEDIMAGECACHE
# Asking for an image's depth costs more than it tells of a smaller one.
_LARGE_PIXELS = 2**24


def open_decoder(file: BinaryIO) -> Decoder:
    with _LOCK:
        try:
            document = pypdfium2.PdfDocument(file)
        except pypdfium2.PdfiumError as error:
            if error.err_code in _LOCKED:
                raise RenderError(Cause.UNSUPPORTED, _LOCKED[error.err_code]) from None
            raise ValueError("not a readable PDF, or one with no pages") from error
        return _Page(document)


def _close(document: pypdfium2.PdfDocument) -> None:
    with _LOCK:
        document.close()


class _Page(VectorDecoder):
    mode = "RGB"

    def __init__(self, document: pypdfium2.PdfDocument) -> None:
        self._close = weakref.finalize(self, _close, document)
        document.init_forms()
        self._page = page = document[0]
        self.size = max(1, round(page.get_width())), max(1, round(page.get_height()))
        # PDFium leaves out an image for which it finds no memory.
        images = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
        self._image_bytes = max(map(_decoded_bytes, images), default=0)

    def memory(self, shrink: float) -> int:
        # The bitmap, and the layers of transparency groups.
        return super().memory(shrink) + 12 * math.prod(self.canvas) + self._image_bytes

    def decode(self, shrink: float) -> Picture:
        with _LOCK:
            bitmap = pypdfium2.PdfBitmap.new_native(*self.canvas, raw.FPDFBitmap_BGRx)
            bitmap.fill_rect((255, 255, 255, 255), 0, 0, *self.canvas)
            # Not `page.render`, which takes one scale for both sides and rounds them up.
            arguments = bitmap, self._page, 0, 0, *self.canvas, 0, _FLAGS
            raw.FPDF_RenderPageBitmap(*arguments)
            if forms := self._page.formenv:
                raw.FPDF_RemoveFormFieldHighlight(forms)
                raw.FPDF_FFLDraw(forms, *arguments)
            image = Image.frombytes("RGB", self.canvas, bitmap.buffer, "raw", "BGRX")
            bitmap.close()
            self._close()
        return self._picture(image)


def _decoded_bytes(image: pypdfium2.PdfImage) -> int:
    pixels: int = math.prod(image.get_px_size())
    is_bilevel = pixels > _LARGE_PIXELS and image.get_metadata().bits_per_pixel == 1
    return pixels // 4 if is_bilevel else 5 * pixels
