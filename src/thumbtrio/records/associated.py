"""Records over Associations, which keep each thumbnail apart and have no place for failures."""

from collections.abc import Mapping

import attrs

from thumbtrio.core.addresses import canonical
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.records import Associations, Records
from thumbtrio.records.record import Entry, Failure, Record

_REMEMBERED = 10_000


@attrs.frozen
class AssociatedRecords(Records):
    """Crashes are counted in memory, so each process gives a source its own three chances."""

    associations: Associations
    _crashes: dict[str, tuple[Failure, ...]] = attrs.field(factory=dict, init=False)

    async def load(self, source: str) -> Record:
        entries = tuple(map(Entry.of, await self.associations.find(source)))
        source = canonical(source)
        return Record(source, entries=entries, failures=self._crashes.get(source, ()))

    async def save(self, before: Record, after: Record) -> Mapping[Entry, ServiceError]:
        self._remember_crashes(after)
        added = [e.to_association(after.source) for e in after.entries if not e.association]
        for association in added:
            await self.associations.add(association)
        kept = {a.key for a in added} | {e.association.key for e in after.entries if e.association}
        removed = [e for e in before.entries if e.association and e.association.key not in kept]
        refused = {
            entry: ServiceError(Code.INVALID_ARGUMENT, f"entry {stored.key} names no thumbnail")
            for entry in removed
            if (stored := entry.to_association(after.source)).malformed
        }
        if removed := [entry for entry in removed if entry not in refused]:
            doomed = [entry.to_association(after.source) for entry in removed]
            errors = await self.associations.remove(doomed)
            refused |= {e: error for e, error in zip(removed, errors, strict=True) if error}
        return refused

    async def source_of(self, thumbnail: str) -> str | None:
        entry = await self.associations.back_reference(thumbnail)
        return entry.target.address if entry and entry.claims_generated else None

    def _remember_crashes(self, record: Record) -> None:
        self._crashes.pop(record.source, None)
        if crashes := tuple(failure for failure in record.failures if failure.crashes):
            self._crashes[record.source] = crashes
        if len(self._crashes) > _REMEMBERED:
            del self._crashes[next(iter(self._crashes))]
