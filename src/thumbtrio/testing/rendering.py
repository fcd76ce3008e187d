"""A renderer that needs no pictures and no processes, for tests on virtual time."""

from collections.abc import Mapping, Sequence

import trio

from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import Specification
from thumbtrio.rendering.blocks import count_blocks, requests_for
from thumbtrio.rendering.protocol import (
    BlockSource,
    Cause,
    Limits,
    Rendered,
    RenderError,
    Thumbnail,
)
from thumbtrio.rendering.signature import signed

_FACTS = Facts("image", 640, 480, "IAgCBYCIiIiIiIiIiIiIiIiIiIiI")


class FakeRenderer:
    """A source that starts with `corrupt` is refused, and one with `crash` kills its process.

    `decoded` lists each source that it was given.
    """

    def __init__(self, seconds: float = 0) -> None:
        self.limits = Limits()
        self.decoded: list[bytes] = []
        self._seconds = seconds

    @staticmethod
    def thumbnail_of(source: bytes, specification: Specification) -> bytes:
        """What `render` makes. The part of a source after a `#` does not show in its thumbnail."""
        recipe = " ".join(map(str, specification.to_message().values()))
        return signed(source.partition(b"#")[0] + b" as " + recipe.encode())

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        return (await self.convert(source, specifications)).results

    async def convert(
        self,
        source: bytes | BlockSource,
        specifications: Sequence[Specification],
        extension: str = "",
        with_facts: bool = True,
        earlier: Mapping[Specification, bytes] | None = None,
    ) -> Rendered:
        if not isinstance(source, bytes):
            requests = requests_for(range(count_blocks(source.size)))
            source = b"".join([await source.read(blocks) for blocks in requests])
        self.decoded.append(source)
        await trio.sleep(self._seconds)
        if source.startswith(b"corrupt"):
            error = RenderError(Cause.CORRUPT, "the picture is corrupt")
        elif source.startswith(b"crash"):
            error = RenderError(Cause.CRASHED, "the render process died")
        else:
            made = [
                Thumbnail(self.thumbnail_of(source, s), s.width, s.height) for s in specifications
            ]
            return Rendered(_FACTS, made)
        return Rendered.failed(error, len(specifications))
