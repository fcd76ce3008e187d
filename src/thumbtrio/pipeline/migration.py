"""Entries of format version 1, which lack a thumbnail's size and digest.

Each thumbnail is rendered afresh. The twin gives the size, and is written only if the renderer
finds that the old release got the picture wrong.
"""

from collections.abc import Mapping
from typing import Self

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.destinations import Destinations, version_of
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.jobs import Job
from thumbtrio.records.record import Entry
from thumbtrio.rendering.protocol import RenderError, Thumbnail


@attrs.frozen
class OldThumbnail:
    """`data` is None if the file has changed or gone."""

    entry: Entry
    job: Job
    data: bytes | None

    @classmethod
    async def all_of(cls, draft: Draft, source: Resource, destinations: Destinations) -> list[Self]:
        return [
            cls(
                entry,
                Job(source, entry.thumbnail.address, entry.variant),
                await destinations.read(entry.thumbnail),
            )
            for entry in (draft.record.entries if destinations.stores.ledger else ())
            if entry.variant and entry.source_identity == source.identity and not entry.version
        ]

    def fill_in(
        self, draft: Draft, twins: Mapping[Specification, Thumbnail | RenderError]
    ) -> Thumbnail | None:
        """Returns the twin if that must be written instead. Until it is, the entry stays old."""
        entry, twin = self.entry, twins[self.job.specification]
        if self.data is None or (isinstance(twin, RenderError) and twin.retryable):
            return None
        if isinstance(twin, Thumbnail) and twin.differs:
            return twin
        width, height = (twin.width, twin.height) if isinstance(twin, Thumbnail) else (0, 0)
        thumbnail = attrs.evolve(entry.thumbnail, size=len(self.data))
        version = version_of(self.data)
        filled = attrs.evolve(
            entry, thumbnail=thumbnail, version=version, width=width, height=height
        )
        draft.drop([entry], filled)
        return None
