"""The thumbnails in storage: whether one is intact, and whether a file there is ours to replace."""

import attrs
from xxhash import xxh3_64_hexdigest

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records.digests import is_current
from thumbtrio.records.record import Entry, Record, is_same_version
from thumbtrio.rendering.protocol import Thumbnail
from thumbtrio.rendering.signature import is_signed
from thumbtrio.storage import WriteOptions

_MAX_THUMBNAIL_BYTES = 2**28


def version_of(data: bytes) -> str:
    return xxh3_64_hexdigest(data)[:12]


@attrs.frozen
class Destinations:
    stores: Stores
    policy: WritePolicy

    async def read(self, blob: Resource) -> bytes | None:
        """None if it has just changed, or can be no thumbnail."""
        try:
            return await self.stores.outputs.read(blob, _MAX_THUMBNAIL_BYTES)
        except ServiceError as error:
            if error.code in (Code.NOT_FOUND, Code.OUT_OF_RANGE):
                return None
            raise

    async def read_intact(self, entry: Entry, blob: Resource | None) -> bytes | None:
        """The entry's thumbnail, if `blob` still has its very bytes."""
        data = await self.read(blob) if blob and entry.version else None
        return data if data is not None and version_of(data) == entry.version else None

    async def refreshed(
        self, entry: Entry, source: Resource, variant: Variant, blob: Resource | None
    ) -> Entry | None:
        """The entry with its thumbnail's permissions up to date, or None if that is not intact.

        A copy, a remount or a chmod changes a file's identity, so its bytes have the last word.
        """
        if is_current(entry, source, variant, blob):
            return entry
        if blob is None or not blob.identity or not self.stores.ledger:
            return None
        unchanged = is_same_version(entry.thumbnail.identity, blob.identity)
        intact = unchanged or await self.read_intact(entry, blob)
        content_type = variant.specification.format.content_type
        try:
            blob = await self.stores.outputs.amend(blob, content_type, _options(source, variant))
        except ServiceError as error:
            if error.code is Code.FAILED_PRECONDITION:  # It cannot be as private as its source.
                await self.stores.outputs.delete(blob.address)
            elif error.code is not Code.NOT_FOUND:
                raise
            return None
        if not intact:
            return None
        thumbnail = Resource(entry.thumbnail.address, blob.identity, blob.size)
        return attrs.evolve(entry, thumbnail=thumbnail, variant=variant, origin=source.origin.key)

    async def write(self, job: Job, source: Resource, thumbnail: Thumbnail) -> Entry:
        variant, data = job.variant, thumbnail.data
        content_type = variant.specification.format.content_type
        blob = await self.stores.outputs.write(
            job.destination, data, content_type, _options(source, variant)
        )
        return Entry(
            Resource(canonical(blob.address), blob.identity, len(data)),
            variant,
            source.identity,
            source.origin.key,
            version_of(data) if self.stores.ledger else "",
            thumbnail.width,
            thumbnail.height,
        )

    async def check_replaceable(self, job: Job, record: Record) -> None:
        """Raises ALREADY_EXISTS if somebody else's file stands at the destination."""
        blob = await self.stores.outputs.stat(job.destination)
        if blob is None:
            return
        if await self._is_of_namesake(job, blob):
            problem = "is the thumbnail of a source whose name differs only in case"
        elif not await self.is_ours(job, record, blob):
            problem = "is in the way, and thumbtrio did not make it: move it or delete it"
        else:
            return
        raise ServiceError(Code.ALREADY_EXISTS, f"{self.policy.show(blob.address)} {problem}")

    async def is_ours(self, job: Job, record: Record, blob: Resource) -> bool:
        """Whether we made the file at the job's destination, for the job's source.

        On Omniverse anyone can write an entry or a job, so neither is proof alone.
        """
        recorded, plausible = bool(record.entries_at(job.destination)), self.policy.names(job)
        if (recorded and plausible) or self.policy.predates_signatures(job.variant.slot, blob):
            return True
        made_for = await self.stores.records.source_of(job.destination)
        if made_for not in (None, record.source):
            return False
        return (plausible and made_for is not None) or await self.is_signed(blob)

    async def is_signed(self, blob: Resource) -> bool:
        return is_signed(await self.read(blob) or b"")

    async def _is_of_namesake(self, job: Job, blob: Resource) -> bool:
        """A disk that ignores case gives `a.jpg` and `A.jpg` one destination."""
        if blob.address == job.destination or not self.policy.layout:
            return False
        other = self.policy.layout.template.source_of(blob.address)
        return other not in (None, job.source.address) and bool(
            await self.stores.sources.stat(str(other))
        )


def _options(source: Resource, variant: Variant) -> WriteOptions:
    return WriteOptions(source.origin.access, variant.mode, variant.cache_control)
