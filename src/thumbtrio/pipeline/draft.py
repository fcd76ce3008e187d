"""The one way that a record changes: load it, edit it, and save it."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.observer import Result
from thumbtrio.pipeline.stores import Change, Stores
from thumbtrio.records.record import Entry, Failure, Record


class Draft:
    """`record` is `loaded` with the edits so far."""

    def __init__(self, stores: Stores, loaded: Record) -> None:
        self.loaded = self.record = loaded
        self.removed = 0  # Thumbnails deleted.
        self.written: Result | None = None  # GENERATED or REUSED.
        self._stores = stores

    @property
    def edited(self) -> bool:
        return self.loaded.untidy or self.record != self.loaded

    def update(self, **fields: Any) -> None:
        self.record = attrs.evolve(self.record, **fields)

    def put(self, entry: Entry) -> None:
        """In place of all others for its destination."""
        self.drop(self.record.entries_at(entry.thumbnail.address), entry)

    def drop(self, entries: Sequence[Entry], successor: Entry | None = None) -> None:
        if entries == ([successor] if successor else []):
            return
        # By identity: on Omniverse, equal entries can stand under different keys.
        others = [e for e in self.record.entries if not any(e is dropped for dropped in entries)]
        self.update(entries=(*others, successor) if successor else tuple(others))

    def set_failures(self, failures: Iterable[Failure]) -> None:
        if {*(failures := tuple(failures))} != {*self.record.failures}:
            self.update(failures=failures)

    async def delete(self, address: str) -> None:
        """Blobs go first: a record that outlives its blob is retried, but the reverse is a leak."""
        try:
            await self._stores.outputs.delete(address)
        except ServiceError as error:
            raise ServiceError(error.code, f"a thumbnail could not be removed: {error}") from error
        self.removed += 1
        self.drop(self.record.entries_at(address))

    async def save(self, variants: Sequence[Variant] = ()) -> list[ServiceError]:
        """Returns why any dropped entries remain. Those are then in `record` again."""
        if self._stores.notify and (result := self._result()):
            await self._stores.notify(Change(self.record, result, variants, self.removed))
        if not self.edited:
            return []
        remaining = await self._stores.records.save(self.loaded, self.record)
        if remaining:
            self.update(entries=(*self.record.entries, *remaining))
        self._announce()
        return list(remaining.values())

    def _result(self) -> Result | None:
        """None if nothing has changed that an application would care about."""
        before, after = _reasons(self.loaded), _reasons(self.record)
        if not (self.written or self.removed or before != after):
            return None
        if after:
            return Result.FAILED
        return self.written or (Result.UNCHANGED if self.record.entries else Result.REMOVED)

    def _announce(self) -> None:
        if not (announce := self._stores.announce):
            return
        before, after = _by_thumbnail(self.loaded), _by_thumbnail(self.record)
        for entry in (entry for key, entry in after.items() if key not in before):
            announce(entry.to_association(self.record.source).associated_event())
        for entry in (entry for key, entry in before.items() if key not in after):
            announce(entry.to_association(self.record.source).disassociated_event())


def _reasons(record: Record) -> set[str]:
    return {failure.reason for failure in record.failures if not failure.skipped}


def _by_thumbnail(record: Record) -> dict[object, Entry]:
    return {e.association.key if e.association else e.thumbnail: e for e in record.entries}
