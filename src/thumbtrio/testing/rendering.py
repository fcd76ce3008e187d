"""A renderer that needs no pictures and no processes, for tests on virtual time."""

from collections.abc import Sequence

import trio

from thumbtrio.core.specification import Specification
from thumbtrio.records.values import recipe
from thumbtrio.rendering.protocol import Cause, Facts, Limits, Rendered, RenderError, Thumbnail


class FakeRenderer:
    """A source that starts with `corrupt` is refused. `decoded` lists each source it was given."""

    def __init__(self, seconds: float = 0) -> None:
        self.limits = Limits()
        self.decoded: list[bytes] = []
        self._seconds = seconds

    @staticmethod
    def thumbnail_of(source: bytes, specification: Specification) -> bytes:
        """What `render` makes. The part of a source after a `#` does not show in its thumbnail."""
        return source.partition(b"#")[0] + b" as " + recipe(specification).encode()

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        self.decoded.append(source)
        await trio.sleep(self._seconds)
        if source.startswith(b"corrupt"):
            return [RenderError(Cause.CORRUPT, "the picture is corrupt")] * len(specifications)
        return [Thumbnail(self.thumbnail_of(source, s), s.width, s.height) for s in specifications]

    async def convert(self, source: bytes, specifications: Sequence[Specification]) -> Rendered:
        results = await self.render(source, specifications)
        if source.startswith(b"corrupt"):
            error = RenderError(Cause.CORRUPT, "the picture is corrupt")
            return Rendered.failed(error, len(specifications))
        return Rendered(Facts("image", 640, 480, "IAgCBYCIiIiIiIiIiIiIiIiIiIiI"), results)
