"""Which entries of one destination name a thumbnail that it no longer holds.

Find the entries before the Stat that gives `thumbnail`: a later one could be newer than it.
"""

from collections.abc import Sequence

from thumbtrio.core.addresses import Resource
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records.values import Association


def stale_entries(
    entries: Sequence[Association], thumbnail: Resource | None, written: Association | None = None
) -> list[Association]:
    """None are stale unless one is live: else they are the only proof that the blob is ours."""
    live = [e for e in entries if thumbnail and e.thumbnail.identity == thumbnail.identity]
    if written and not live:  # Stat may spell our own write differently, or lag behind it.
        live = [entry for entry in entries if entry.key == written.key]
    return [entry for entry in entries if live and entry not in live]


async def retire_stale(
    stores: Stores, entries: Sequence[Association], thumbnail: Resource | None
) -> None:
    """Tidies up after the reference's worker, which adds an entry for each write."""
    for error in await stores.disassociate(stale_entries(entries, thumbnail)):
        raise error
