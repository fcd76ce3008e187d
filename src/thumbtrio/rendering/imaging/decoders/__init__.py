"""Only the decoder of the source's format is imported and tried."""

from importlib import import_module
from typing import BinaryIO

from thumbtrio.rendering.formats import SourceFormat
from thumbtrio.rendering.imaging.decoders.base import Decoder


def open_decoder(format: SourceFormat, source: bytes | BinaryIO) -> Decoder:
    decoder: Decoder = import_module(f"{__name__}.{format.decoder}").open_decoder(source)
    return decoder
