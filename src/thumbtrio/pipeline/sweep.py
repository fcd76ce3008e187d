"""Removes the thumbnails that a source should no longer have."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records.values import Association


@attrs.frozen
class Swept:
    """How many entries were due to go, and why some of them have not."""

    entries: int
    errors: Sequence[ServiceError]


async def sweep_all(stores: Stores, layout: Layout, address: str) -> Swept:
    """For a source that is gone. Raises ServiceError if its records cannot be listed."""
    entries = await stores.associations.find(address)
    await stores.forget(await stores.find_failures(address))
    return await _remove(stores, entries, [e for e in entries if layout.owns(address, e)])


async def sweep_outdated(stores: Stores, layout: Layout, source: Resource) -> Swept:
    """For a source that stays: remove what earlier settings made."""
    failures = await stores.find_failures(source.address)
    await stores.forget([f for f in failures if f.specification not in layout.specifications])
    outdated, with_blob = [], []
    for entry in await stores.associations.find(source.address):
        wanted = layout.wanted_at(source, entry.thumbnail.address)
        if wanted is None or wanted != entry.generated_with():
            outdated.append(entry)
            # A blob at a destination that is still in use is for the worker to replace.
            if wanted is None and layout.owns(source.address, entry):
                with_blob.append(entry)
    return await _remove(stores, outdated, with_blob)


async def _remove(
    stores: Stores, entries: Sequence[Association], with_blob: Sequence[Association]
) -> Swept:
    """Blobs go first: a record that outlives its blob is retried, but the reverse is a leak."""
    errors = [
        ServiceError(Code.INVALID_ARGUMENT, f"entry {entry.key} names no thumbnail")
        for entry in entries
        if entry.malformed
    ]
    remaining = set()
    for blob in dict.fromkeys(entry.thumbnail.address for entry in with_blob):
        try:
            await stores.outputs.delete(blob)
        except ServiceError as error:
            if error.retryable:
                remaining.add(blob)
            errors.append(ServiceError(error.code, f"could not delete {blob}: {error}"))
    removable = [e for e in entries if not e.malformed and e.thumbnail.address not in remaining]
    return Swept(len(entries), errors + await stores.disassociate(removable))
