"""Tidies up after the reference's worker, which adds an entry for each write and retires none."""

from collections.abc import Sequence

from thumbtrio.addresses import Resource
from thumbtrio.associations.records import Association
from thumbtrio.pipeline.stores import Stores


async def retire_stale(
    stores: Stores, entries: Sequence[Association], thumbnail: Resource | None
) -> None:
    """Remove the entries of one destination that name a thumbnail which it no longer holds.

    Find the entries before the Stat that gives `thumbnail`: a later one could be newer than it.
    """
    stale = [e for e in entries if not thumbnail or e.thumbnail.identity != thumbnail.identity]
    # With no live entry, Stat may be lagging, and the stale ones are the only proof of the blob.
    if len(stale) < len(entries):
        for error in await stores.disassociate(stale):
            raise error
