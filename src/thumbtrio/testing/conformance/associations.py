"""What every Associations adapter promises, and what a Ledger promises besides."""

from contextlib import aclosing

import pytest

from thumbtrio.core.addresses import Resource
from thumbtrio.core.specification import Specification
from thumbtrio.records import Associations, Ledger
from thumbtrio.records.values import Association, Failure, RecordDigest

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


class LedgerConformance(AssociationsConformance):
    async def test_one_failure_for_each_specification(
        self, associations: Ledger, root: str
    ) -> None:
        source = root + "a.jpg"
        newer = Failure(Resource(source, "s-2"), _SMALL, "cut short", "renderer 1")
        large = Failure(Resource(source, "s-1"), _LARGE, "disk full")
        for failure in (Failure(Resource(source, "s-1"), _SMALL, "empty"), large, newer):
            await associations.add_failure(failure)
        assert set(await associations.find_failures(source)) == {newer, large}
        assert await _found(associations, source) == []
        await associations.remove_failures([large])
        assert list(await associations.find_failures(source)) == [newer]

    async def test_seals_cover_the_prefix(self, associations: Ledger, root: str) -> None:
        entry, failure = (
            _entry(root + "d/a.jpg"),
            Failure(Resource(root + "d/e/b", "s"), _SMALL, ""),
        )
        await associations.add(entry)
        await associations.add(_entry(root + "d2/c.jpg"))
        await associations.add_failure(failure)
        assert await _seals(associations, root + "d/") == [entry.seal(), failure.seal()]
        assert len(await _seals(associations, root)) == 3


async def _seals(ledger: Ledger, prefix: str) -> list[RecordDigest]:
    async with aclosing(ledger.seals(prefix)) as pages:
        return sorted([seal async for page in pages for seal in page])
