"""Sources that are read in part: all have the same size and ends, and a picture in the middle."""

import functools

from thumbtrio.rendering.blocks import BLOCK_BYTES
from thumbtrio.testing.rendering import FakeRenderer

SIZE = 17 * BLOCK_BYTES
_HEAD = b"\0\0\0\x14ftypisom\0\0\0\0isom"
_MIDDLE = 8


@functools.cache
def clip(picture, unread=b""):
    blocks = {0: _HEAD, 3: unread, _MIDDLE: picture}
    return b"".join(blocks.get(n, b"").ljust(BLOCK_BYTES, b"\0") for n in range(17))


def picture_of(data):
    """What any source shows."""
    is_clip = data is not None and data.startswith(_HEAD)
    return data[_MIDDLE * BLOCK_BYTES :][:BLOCK_BYTES].rstrip(b"\0") if is_clip else data


class ClipRenderer(FakeRenderer):
    async def convert(self, source, *arguments, **named):
        if not isinstance(source, bytes):
            source = (await source.read(range(_MIDDLE, _MIDDLE + 1))).rstrip(b"\0")
        return await super().convert(picture_of(source), *arguments, **named)
