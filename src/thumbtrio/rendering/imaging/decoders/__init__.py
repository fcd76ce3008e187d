"""A source is told by its first bytes, and only that format's decoder is imported and tried."""

import re
from importlib import import_module

from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.protocol import Cause, RenderError

_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "ico": rb"\0\0\x01\0[^\0]",
    "avif": rb"....ftyp(?:....){0,8}avi[fs]",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)",
}
_FORMATS = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)


def open_decoder(source: bytes) -> Decoder:
    if not source:
        raise RenderError(Cause.CORRUPT, "the file is empty")
    if not (match := _FORMATS.match(source)):
        names = ", ".join(_SIGNATURES).upper()
        raise RenderError(Cause.UNSUPPORTED, f"not an image in a supported format ({names})")
    decoder: Decoder = import_module(f"{__name__}.{match.lastgroup}").open_decoder(source)
    return decoder
