"""What `sync` and `status` answer. Counts are of sources, unless they say otherwise."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from thumbtrio.mirror.description import reason_of
from thumbtrio.mirror.mirror import Mirror


@attrs.frozen
class FailedSource:
    """`source` is a full path or URL. A failure is `new` unless an earlier run recorded it."""

    source: str
    reason: str
    new: bool = attrs.field(default=True, repr=False)


@attrs.frozen(kw_only=True)
class _Result:
    """`thumbnails_kept` counts files, of variants that are no longer asked for."""

    skipped: int
    thumbnails_kept: int
    failures: Sequence[FailedSource]
    skipped_extensions: Mapping[str, int] = attrs.field(repr=False)

    @property
    def failed(self) -> int:
        return len(self.failures)


@attrs.frozen(kw_only=True)
class SyncResult(_Result):
    """`thumbnails_removed` counts files. `warnings` are about the run, and not about a source."""

    generated: int
    reused: int
    unchanged: int
    removed: int
    thumbnails_removed: int
    finished: bool = True
    warnings: Sequence[str] = ()


@attrs.frozen(kw_only=True)
class Status(_Result):
    """`orphans` are the paths of thumbnails that have no record, and no source to claim them."""

    current: int
    pending: int
    outdated: int
    orphans: Sequence[str]


async def recorded_reasons(mirror: Mirror, sources: Sequence[str]) -> dict[str, str]:
    records = await mirror.ledger.load_many(sources) if sources else ()
    return {record.source: reason_of(record) for record in records if record.failures}


def failures_of(
    mirror: Mirror, reasons: Mapping[str, str], known: Collection[str] = ()
) -> list[FailedSource]:
    show = mirror.source.show
    return [FailedSource(show(a), why, a not in known) for a, why in sorted(reasons.items())]
