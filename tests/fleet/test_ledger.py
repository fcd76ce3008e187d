import pytest
import trio
from thumbtrio.records.values import Association, Failure

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.storage.folder import open_output_folder
from thumbtrio.testing.conformance.associations import LedgerConformance
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.storage import MemoryStorage

ROOT, HOME = "s3://photos/in/", "memory://out/records/"
SMALL = Specification(256, 256)


def entry(name, version="s-1"):
    source = ROOT + escape_path(name)
    return Association.generated(Resource(source, version), Resource(source + ".webp", "t"), SMALL)


async def seals(ledger):
    return sorted([seal async for page in ledger.seals(ROOT) for seal in page])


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
        entries = [entry(name) for name in names]
        for each in entries:
            await associations.add(each)
        assert await seals(associations) == sorted(each.seal() for each in entries)
        for each in entries:
            assert await associations.find(each.target.address) == [each]
            await associations.remove([each])
        assert await seals(associations) == []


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


async def test_seals_cost_list_calls_only():
    storage, faults = MemoryStorage(), Faults()
    record, failure = entry("d/a b.jpg"), Failure(Resource(ROOT + "b.jpg", "s"), SMALL, "corrupt")
    await BucketLedger(storage, HOME, ROOT).add(record)
    await BucketLedger(storage, HOME, ROOT).add_failure(failure)
    for method in ("stat", "read"):
        faults.fail(method)
    assert await seals(BucketLedger(faults.wrap(storage), HOME, ROOT)) == [
        failure.seal(),
        record.seal(),
    ]


async def test_racing_workers_leave_one_record(autojump_clock):
    storage, faults = MemoryStorage(), Faults()
    faults.delay("write", 1)
    ledgers = [BucketLedger(faults.wrap(storage), HOME, ROOT) for _ in range(2)]
    async with trio.open_nursery() as nursery:
        for ledger, version in zip(ledgers, "12", strict=True):
            nursery.start_soon(ledger.add, entry("a.jpg", version))
    assert len(storage.objects) == 2
    [kept] = await ledgers[0].find(ROOT + "a.jpg")
    assert await seals(ledgers[1]) == [kept.seal()]


async def test_a_damaged_record_is_as_good_as_none():
    storage = MemoryStorage()
    ledger = BucketLedger(storage, HOME, ROOT)
    await ledger.add(entry("a.jpg"))
    await ledger.add_failure(Failure(Resource(ROOT + "a.jpg", "s"), SMALL, "corrupt"))
    for address in list(storage.objects):
        storage.put(address, b"{cut sho")
    assert await ledger.find(ROOT + "a.jpg") == []
    assert await ledger.find_failures(ROOT + "a.jpg") == []
    assert await seals(ledger) == []


async def test_a_later_format_is_refused():
    storage = MemoryStorage()
    storage.put(HOME + "by-name/a.jpg/whatever.v2.json", b"")
    ledger = BucketLedger(storage, HOME, ROOT)
    for call in [lambda: seals(ledger), lambda: ledger.find(ROOT + "a.jpg")]:
        with pytest.raises(ServiceError, match=r"format version 2.*upgrade thumbtrio") as caught:
            await call()
        assert caught.value.code is Code.FAILED_PRECONDITION
