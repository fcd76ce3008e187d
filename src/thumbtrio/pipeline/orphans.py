"""Thumbnails of ours that no record knows, as after the state was deleted."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import ServiceError
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.scan import Scanner
from thumbtrio.records.digests import items_of, result_digest
from thumbtrio.runtime.tasks import gather

_AT_ONCE = 64


async def find_orphans(
    scanner: Scanner, destinations: Destinations, root: str
) -> AsyncGenerator[list[str], None]:
    """Their addresses, in pages. One that a source is yet to replace is no orphan."""
    recorded = Fingerprints()
    async with aclosing(scanner.ledger.summaries(root)) as pages:
        async for summaries in pages:
            recorded.update(item[3] for _, summary in summaries for item in items_of(summary))

    async def is_orphan(blob: Resource) -> bool:
        source = scanner.layout.template.source_of(blob.address)
        if not source or (await scanner.ledger.load(source)).entries_at(blob.address):
            return False
        if not scanner.eligibility.address_refusal(source):
            if not await scanner.sources.stat(source):
                await scanner.sources.confirm_absent(source, "")
            elif scanner.layout.wanted_at(Resource(source), blob.address):
                return False
        name = blob.address.removeprefix(scanner.layout.template.parts[0]).partition("/")[0]
        slot = f"{name}.{blob.address.rpartition('.')[2]}"
        if not (found := await scanner.outputs.stat(blob.address)):
            return False
        policy = destinations.policy
        return policy.predates_signatures(slot, found) or await destinations.is_signed(found)

    async def is_surely_orphan(blob: Resource) -> bool:
        try:
            return await is_orphan(blob)
        except ServiceError as error:
            if error.retryable:
                raise
            return False  # Its source is unreadable or unmounted.

    async with aclosing(scanner.list_thumbnails(root)) as listing:
        async for page in listing:
            blobs = [
                b for b in page.objects if result_digest(b.address, b.identity) not in recorded
            ]
            verdicts = await gather(is_surely_orphan, blobs, limit=_AT_ONCE)
            yield [blob.address for blob, orphan in zip(blobs, verdicts, strict=True) if orphan]
