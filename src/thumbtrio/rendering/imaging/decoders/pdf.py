"""The first page of a PDF, on white, with its annotations and form fields, through PDFium."""

import math
import threading
import weakref
from collections.abc import Iterable, Iterator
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
        handle = page.raw
        objects = (
            raw.FPDFPage_GetObject(handle, n) for n in range(raw.FPDFPage_CountObjects(handle))
        )
        self._image_bytes = max(_image_bytes(page, objects), default=0)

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


def _image_bytes(page: pypdfium2.PdfPage, objects: Iterable[object]) -> Iterator[int]:
    """What each image needs once decoded. `page.get_objects` is slow on a page of text."""
    for each in objects:
        kind = raw.FPDFPageObj_GetType(each)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            count = raw.FPDFFormObj_CountObjects(each)
            yield from _image_bytes(
                page, [raw.FPDFFormObj_GetObject(each, n) for n in range(count)]
            )
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            image = pypdfium2.PdfObject(each, page=page, pdf=page.pdf)
            pixels = math.prod(image.get_px_size())
            is_bilevel = pixels > _LARGE_PIXELS and image.get_metadata().bits_per_pixel == 1
            yield pixels // 4 if is_bilevel else 5 * pixels
