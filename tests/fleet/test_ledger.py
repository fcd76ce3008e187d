import pytest

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import Variant
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.digests import summarise
from thumbtrio.records.record import Entry, Failure, Record
from thumbtrio.storage.folder import open_output_folder
from thumbtrio.testing.conformance.associations import LedgerConformance
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.storage import MemoryStorage

ROOT, HOME = "s3://photos/in/", "memory://out/records/"
SMALL = Variant(Specification(256, 256))


def record(name, version="s-1"):
    source = ROOT + escape_path(name)
    return Record(
        source, version, entries=(Entry(Resource(source + ".webp", "t"), SMALL, version),)
    )


async def add(ledger, record):
    await ledger.save(Record(record.source), record)


async def listed(ledger):
    return sorted([item async for page in ledger.summaries(ROOT) for item in page])


def summaries(*records):
    return sorted((record.source, summarise(record)) for record in records)


class Ledgers(LedgerConformance):
    @pytest.fixture
    def root(self):
        return ROOT

    async def test_names_that_make_no_safe_key_have_records_too(self, associations):
        names = [
            "/".join(["é" * 100] * 5),
            "x" * 300,
            "a//b.jpg",
            "/a",
            "a\nb",
            "\udcff",
            "a/b.jpg",
        ]
        records = [record(name) for name in names]
        for each in records:
            await add(associations, each)
        assert await listed(associations) == summaries(*records)
        for each in records:
            loaded = await associations.load(each.source)
            assert loaded == each
            await associations.save(loaded, Record(each.source))
        assert await listed(associations) == []


class TestInMemory(Ledgers):
    @pytest.fixture
    def associations(self):
        return BucketLedger(MemoryStorage(), HOME, ROOT)


class TestInFolder(Ledgers):
    @pytest.fixture
    async def associations(self, tmp_path):
        async with open_output_folder(tmp_path, "folder://out/") as storage:
            await storage.prepare()
            yield BucketLedger(storage, "folder://out/records/", ROOT)


class TestInBucket(Ledgers):
    @pytest.fixture
    def associations(self, s3, bucket):
        return BucketLedger(s3, bucket.root + "records/", ROOT)


async def test_summaries_cost_list_calls_only():
    storage, faults = MemoryStorage(), Faults()
    failed = Record(ROOT + "b.jpg", "s", failures=(Failure(SMALL, "s", "corrupt"),))
    for each in record("d/a b.jpg"), failed:
        await add(BucketLedger(storage, HOME, ROOT), each)
    for method in ("stat", "read"):
        faults.fail(method)
    ledger = BucketLedger(faults.wrap(storage), HOME, ROOT)
    assert await listed(ledger) == summaries(record("d/a b.jpg"), failed)


async def test_the_records_of_racing_workers_become_one_at_the_next_save():
    storage = MemoryStorage()
    for version in "12":
        await add(BucketLedger(storage, HOME, ROOT), record("a.jpg", version))
    ledger = BucketLedger(storage, HOME, ROOT)
    both = await ledger.load(ROOT + "a.jpg")
    assert (both.untidy, len(both.entries)) == (True, 2)
    await ledger.save(both, record("a.jpg", "2"))
    assert await listed(ledger) == summaries(record("a.jpg", "2"))


async def test_a_damaged_record_is_as_good_as_none():
    storage = MemoryStorage()
    ledger = BucketLedger(storage, HOME, ROOT)
    await add(ledger, record("a.jpg"))
    for address in list(storage.objects):
        storage.put(address, b"{cut sho")
    damaged = await ledger.load(ROOT + "a.jpg")
    assert damaged.empty
    await ledger.save(damaged, damaged)
    assert await listed(ledger) == []


async def test_a_later_format_is_refused():
    storage = MemoryStorage()
    storage.put(HOME + "by-name/a.jpg/whatever.v3.json", b"")
    ledger = BucketLedger(storage, HOME, ROOT)
    for call in [lambda: listed(ledger), lambda: ledger.load(ROOT + "a.jpg")]:
        with pytest.raises(ServiceError, match=r"format version 3.*upgrade thumbtrio") as caught:
            await call()
        assert caught.value.code is Code.FAILED_PRECONDITION
