"""`thumbtrio.render`: a conversion in the calling thread."""

import os
from collections.abc import Iterable
from typing import BinaryIO

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.imaging.conversion import Conversion
from thumbtrio.rendering.protocol import Limits, RenderError, Thumbnail, listed

Source = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO

_DEFAULT_LIMITS = Limits()
_CHUNK_BYTES = 2**20


def render(
    source: Source, specifications: Iterable[Specification], *, limits: Limits = _DEFAULT_LIMITS
) -> list[Thumbnail]:
    """One thumbnail for each specification, in order, from one decode. Raises RenderError.

    A file is read from where it stands, and is left open. One that cannot be read raises OSError.
    Runs in the calling thread, so the time limit is checked only between steps.
    `thumbtrio.rendering.open_render_pool` can also stop a decoder that hangs or crashes.
    """
    wanted = listed(specifications)
    thumbnails = []
    is_path = isinstance(source, os.PathLike)
    extension = os.path.splitext(source)[1][1:].lower() if is_path else ""  # type: ignore[arg-type]
    conversion = Conversion(_bytes_of(source, limits), wanted, limits, extension=extension)
    for result in conversion.run().results:
        if isinstance(result, RenderError):
            raise result
        thumbnails.append(result)
    return thumbnails


def _bytes_of(source: Source, limits: Limits) -> bytes:
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            limits.check_source(os.fstat(file.fileno()).st_size)
            return _read(file, limits)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "read"):
        return _read(source, limits)
    raise TypeError(f"source must be bytes, a Path or a binary file, not {type(source).__name__}")


def _read(file: BinaryIO, limits: Limits) -> bytes:
    if not isinstance(file.read(0), bytes):
        raise TypeError("source must be opened in binary mode")
    chunks, length = [], 0
    while chunk := file.read(min(_CHUNK_BYTES, limits.source_bytes + 1 - length)):
        chunks.append(chunk)
        length += len(chunk)
        limits.check("source_bytes", length, "the file has at least {:,} bytes")
    return b"".join(chunks)
