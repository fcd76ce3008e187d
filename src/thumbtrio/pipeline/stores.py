"""Everything that the pipeline reads and changes, and whom it tells."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.announcer import Announce
from thumbtrio.pipeline.observer import Result
from thumbtrio.records import Ledger, Records
from thumbtrio.records.record import Record
from thumbtrio.storage import Storage


@attrs.frozen
class Change:
    """A source's new record. `removed` counts thumbnails, and `variants` are those asked for."""

    record: Record
    result: Result
    variants: Sequence[Variant]
    removed: int


@attrs.frozen(kw_only=True)
class Stores:
    """`ledger` is `records` again, where that keeps digests, facts and failures.

    `notify` is awaited before a change is saved, so a crash can repeat it but never lose it.
    On Omniverse, `announce` gets the reference's events afterwards, and may lose some.
    """

    sources: Storage
    outputs: Storage
    records: Records
    ledger: Ledger | None = None
    notify: Callable[[Change], Awaitable[None]] | None = None
    announce: Announce | None = None
