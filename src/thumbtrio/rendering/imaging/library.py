"""`thumbtrio.render`: a conversion in the calling thread."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.blocks import extent
from thumbtrio.rendering.imaging.conversion import Conversion
from thumbtrio.rendering.imaging.source_file import OpenedSource
from thumbtrio.rendering.protocol import Limits, RenderError, Thumbnail, listed

Source = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO

_DEFAULT_LIMITS = Limits()
_CHUNK_BYTES = 2**20
_RANDOM_ACCESS = io.BufferedReader, io.BufferedRandom, io.BytesIO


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
    with _opened(source, limits) as (content, extension):
        results = Conversion(content, wanted, limits, extension=extension).run().results
    for result in results:
        if isinstance(result, RenderError):
            raise result
        thumbnails.append(result)
    return thumbnails


@contextmanager
def _opened(source: Source, limits: Limits) -> Iterator[tuple[bytes | OpenedSource, str]]:
    """With its extension."""
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            yield _content(file, limits), Path(source).suffix[1:].lower()
    elif isinstance(source, bytes | bytearray | memoryview):
        yield bytes(source), ""
    elif hasattr(source, "read"):
        if not isinstance(source.read(0), bytes):
            raise TypeError("source must be opened in binary mode")
        yield _content(source, limits), ""
    else:
        kind = type(source).__name__
        raise TypeError(f"source must be bytes, a Path or a binary file, not {kind}")


def _content(file: BinaryIO, limits: Limits) -> bytes | OpenedSource:
    # Seeking in other files, such as compressed ones, can mean reading them to the end.
    if not (isinstance(file, _RANDOM_ACCESS) and file.seekable()):
        return _read(file, limits)
    origin = file.tell()
    size = max(0, file.seek(0, os.SEEK_END) - origin)

    def fetch(blocks: range) -> bytes:
        start, length = extent(blocks, size)
        file.seek(origin + start)
        if len(data := file.read(length)) != length:
            raise OSError("the file became shorter while it was read")
        return data

    return OpenedSource(size, fetch, limits)


def _read(file: BinaryIO, limits: Limits) -> bytes:
    chunks, length = [], 0
    while chunk := file.read(min(_CHUNK_BYTES, limits.source_bytes + 1 - length)):
        chunks.append(chunk)
        length += len(chunk)
        limits.check("source_bytes", length, "the file has at least {:,} bytes")
    return b"".join(chunks)
