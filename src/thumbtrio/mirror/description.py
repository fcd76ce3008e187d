"""The one description of a source that `ls`, `watch --json` and the webhook give."""

from collections.abc import Sequence
from typing import Any

from thumbtrio.core.variant import Variant
from thumbtrio.mirror.locations import Locations
from thumbtrio.records.record import Record

Description = dict[str, Any]


def describe(
    locations: Locations,
    record: Record,
    variants: Sequence[Variant],
    state: str,
    reason: str | None = None,
) -> Description:
    """Lists the thumbnails of `variants` that were made from the record's version of the source."""
    facts, relative = record.facts, locations.out.relative
    entries = {
        entry.variant.slot: entry
        for entry in record.entries
        if entry.variant and entry.source_identity == record.identity
    }
    return {
        "source": locations.source.relative(record.source),
        "state": state,
        "reason": reason,
        "kind": facts and facts.kind,
        "width": facts and facts.width,
        "height": facts and facts.height,
        "thumbhash": facts and facts.thumbhash,
        "thumbnails": [
            {
                "variant": variant.name,
                "format": variant.specification.format.value,
                "path": relative(entry.thumbnail.address),
                "width": entry.width or None,  # These four are unknown until a migration is done.
                "height": entry.height or None,
                "bytes": entry.thumbnail.size or None,
                "version": entry.version or None,
            }
            for variant in variants
            if (entry := entries.get(variant.slot))
        ],
    }


def reason_of(record: Record) -> str:
    return "; ".join(dict.fromkeys(failure.reason for failure in record.failures))
