"""What becomes of the thumbnails of a source that is gone, excluded or out of our reach."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.access import OWNER_ONLY
from thumbtrio.core.errors import ServiceError
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.layout import Layout
from thumbtrio.records.digests import UNREADABLE
from thumbtrio.records.record import Failure
from thumbtrio.storage import Storage, WriteOptions


async def sweep(draft: Draft, layout: Layout) -> Sequence[ServiceError]:
    """Delete our thumbnails and drop every entry. One whose thumbnail remains stays, as failed."""
    record, errors = draft.record, {}
    owned = [e.thumbnail.address for e in record.entries if layout.owns(record.source, e)]
    for address in dict.fromkeys(owned):
        try:
            await draft.delete(address)
        except ServiceError as error:
            errors[address] = error
    draft.drop([entry for entry in draft.record.entries if entry.thumbnail.address not in errors])
    reasons = [error.message for error in errors.values()]
    draft.set_failures([Failure(None, "", "; ".join(reasons))] if reasons else [])
    return list(errors.values())


async def restrict(draft: Draft, layout: Layout, outputs: Storage) -> None:
    """We may no longer see who can read the source, so nobody else may read its thumbnails."""
    for entry in draft.record.entries:
        variant = entry.variant
        if not variant or entry.origin == UNREADABLE or not layout.owns(draft.record.source, entry):
            continue
        if blob := await outputs.stat(entry.thumbnail.address):
            options = WriteOptions(OWNER_ONLY, variant.mode, variant.cache_control)
            await outputs.amend(blob, variant.specification.format.content_type, options)
        draft.drop([entry], attrs.evolve(entry, origin=UNREADABLE))
