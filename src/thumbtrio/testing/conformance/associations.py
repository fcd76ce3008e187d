"""What every Associations adapter promises, and what every Ledger does."""

from contextlib import aclosing

import attrs
import pytest

from thumbtrio.core.addresses import Resource
from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import Variant
from thumbtrio.records import Associations, Ledger
from thumbtrio.records.association import Association
from thumbtrio.records.digests import summarise
from thumbtrio.records.record import Entry, Failure, Record

_SMALL, _LARGE = Specification(256, 256), Specification(512, 512)


def _entry(source: str, thumbnail_identity: str = "t-1", version: str = "s-1") -> Association:
    thumbnail = Resource(source + ".webp", thumbnail_identity)
    return Association.generated(Resource(source, version), thumbnail, _SMALL)


async def _found(associations: Associations, source: str) -> list[tuple[str, Resource, Resource]]:
    entries = sorted(await associations.find(source), key=lambda entry: entry.thumbnail.identity)
    assert all(entry.generated_with() == _SMALL for entry in entries)
    return _essence(*entries)


def _essence(*entries: Association) -> list[tuple[str, Resource, Resource]]:
    return [(entry.key, entry.target, entry.thumbnail) for entry in entries]


@pytest.mark.trio
class AssociationsConformance:
    """Supply two fixtures: `associations`, and `root`, an unused address that ends in `/`."""

    async def test_entries_belong_to_one_target(
        self, associations: Associations, root: str
    ) -> None:
        first, second = _entry(root + "a.jpg"), _entry(root + "a.jpg", "t-2")
        for entry in (first, second, _entry(root + "a.jpg2"), _entry(root + "a.jpg/b.jpg")):
            await associations.add(entry)
        assert await _found(associations, root + "a.jpg") == _essence(first, second)
        assert await _found(associations, root + "other.jpg") == []

    async def test_the_same_key_is_one_entry(self, associations: Associations, root: str) -> None:
        newer = _entry(root + "a.jpg", version="s-2")
        for entry in (_entry(root + "a.jpg"), newer, newer):
            await associations.add(entry)
        assert await _found(associations, root + "a.jpg") == _essence(newer)

    async def test_any_spelling_finds_a_target(self, associations: Associations, root: str) -> None:
        entry = _entry(root + "a b/\u00e9[1].jpg")
        await associations.add(entry)
        for spelling in ("a b/\u00e9[1].jpg", "a%20b/%C3%A9%5B1%5D.jpg"):
            assert await _found(associations, root + spelling) == _essence(entry)

    async def test_removing_twice_is_fine(self, associations: Associations, root: str) -> None:
        entries = [_entry(root + "a.jpg", f"t-{number}") for number in range(3)]
        for entry in entries:
            await associations.add(entry)
        doomed = [e for e in await associations.find(root + "a.jpg") if e.key != entries[0].key]
        assert list(await associations.remove(doomed)) == [None, None]
        assert list(await associations.remove(doomed)) == [None, None]
        assert await _found(associations, root + "a.jpg") == _essence(entries[0])

    async def test_a_target_may_have_many(self, associations: Associations, root: str) -> None:
        for number in range(210):
            await associations.add(_entry(root + "a.jpg", f"t-{number}"))
        entries = await associations.find(root + "a.jpg")
        assert list(await associations.remove(entries)) == [None] * 210
        assert await _found(associations, root + "a.jpg") == []


def _record(source: str, identity: str = "s-1", digest: str = "ab" * 32) -> Record:
    thumbnail = Resource(source + ".webp", f"t-{identity}", 100)
    entry = Entry(thumbnail, Variant(_SMALL, "card", 0o640), identity, "origin", "v", 256, 128)
    failure = Failure(Variant(_LARGE), identity, "disk full", retry_at=5)
    return Record(source, identity, digest, Facts("image", 2, 1, "AA=="), "", (entry,), (failure,))


@pytest.mark.trio
class LedgerConformance:
    """Supply the same two fixtures: `associations` is the ledger."""

    async def test_a_record_is_replaced_whole(self, associations: Ledger, root: str) -> None:
        source = root + "a.jpg"
        for other in ("a.jpg2", "a.jpg/b.jpg"):
            await _put(associations, _record(root + other))
        for record in (_record(source), _record(source, "s-2"), Record(source)):
            await _put(associations, record)
            loaded = await associations.load(source)
            assert (loaded, loaded.untidy) == (record, False)
            assert list(await associations.load_many([source])) == [record]

    async def test_any_spelling_finds_a_record(self, associations: Ledger, root: str) -> None:
        await _put(associations, record := _record(root + "a%20b/%C3%A9%5B1%5D.jpg"))
        assert await associations.load(root + "a b/\u00e9[1].jpg") == record

    async def test_racing_saves_lose_no_entry(self, associations: Ledger, root: str) -> None:
        source = root + "a.jpg"
        before = await associations.load(source)
        records = _record(source), _record(source, "s-2")
        for record in records:
            await associations.save(before, record)
        both = await associations.load(source)
        assert ({*both.entries}, both.untidy) == ({r.entries[0] for r in records}, True)
        await associations.save(both, records[1])
        assert await associations.load(source) == records[1]

    async def test_content_is_found_by_digest(self, associations: Ledger, root: str) -> None:
        first, second = _record(root + "a.jpg"), _record(root + "b.jpg", digest="cd" * 32)
        await _put(associations, first)
        await _put(associations, second)
        assert list(await associations.find_content(first.digest)) == [first]
        await _put(associations, Record(first.source))
        assert list(await associations.find_content(first.digest)) == []

    async def test_summaries_cover_the_prefix(self, associations: Ledger, root: str) -> None:
        records = [_record(root + name) for name in ("d/a.jpg", "d/e/%FF", "d2/c.jpg")]
        records[0] = attrs.evolve(records[0], entries=records[0].entries * 30)
        for record in records:
            await _put(associations, record)
        for prefix, expected in (root + "d/", records[:2]), (root, records):
            async with aclosing(associations.summaries(prefix)) as pages:
                found = sorted([summary async for page in pages for summary in page])
            assert found == [(record.source, summarise(record)) for record in expected]


async def _put(ledger: Ledger, record: Record) -> None:
    assert await ledger.save(await ledger.load(record.source), record) == {}
