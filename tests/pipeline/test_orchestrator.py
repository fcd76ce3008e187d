import attrs
import pytest
import trio

from tests.pipeline.conftest import CAT, LARGE, LAYOUT, ROOT, SMALL
from thumbtrio import Code, Event, Outcome, ServiceError, Specification
from thumbtrio.core.addresses import Resource
from thumbtrio.core.events import storage_created, storage_deleted
from thumbtrio.core.variant import Variant
from thumbtrio.records.association import Association


def destinations(events):
    return [event.message["destination_resource_address"] for event in events]


async def delete_cat(rig):
    await rig.work(*rig.upload())
    del rig.storage.objects[CAT]
    rig.announced.clear()


async def test_a_created_source_gets_a_job_for_each_size(rig):
    assert await rig.orchestrate(storage_created(CAT, "s")) is Outcome.DONE
    assert destinations(rig.published) == [SMALL, LARGE]


@pytest.mark.parametrize(
    ("code", "outcome"),
    [(Code.UNAVAILABLE, Outcome.RETRY), (Code.INVALID_ARGUMENT, Outcome.SKIPPED)],
)
async def test_every_size_is_tried_before_the_verdict(rig, code, outcome):
    rig.refusals[256] = ServiceError(code, "refused")
    assert await rig.orchestrate(storage_created(CAT, "s")) is outcome
    assert destinations(rig.published) == [LARGE]


async def test_one_retryable_event_brings_back_the_whole_delivery(rig):
    rig.faults.fail("publish", times=1)
    events = [storage_created(ROOT + "dog.jpg", "s"), storage_created(CAT, "s")]
    assert await rig.orchestrate(*events) is Outcome.RETRY
    assert destinations(rig.published) == [SMALL, LARGE]


async def test_what_no_retry_could_help_is_acknowledged(rig, caplog):
    events = [
        Event("omni.storage.dir_created", {"resource_address": ROOT}),
        storage_created(CAT, ""),
        storage_created("no-url.jpg", "s"),
        storage_created(ROOT + "a.txt", "s"),
        storage_deleted(" "),
    ]
    assert await rig.orchestrate(*events) is Outcome.SKIPPED
    assert [r.levelname for r in caplog.records] == ["WARNING", "ERROR", "ERROR", "ERROR"]
    assert rig.published == []


async def test_a_sweep_removes_every_entry_but_only_our_blobs(omniverse, autojump_clock):
    rig = omniverse
    await delete_cat(rig)
    asked_for = LAYOUT.job(Resource(CAT, "s"), Variant(Specification(64, 64, "gif")))
    others = [ROOT + "contract.pdf", f"{ROOT}.thumbs/64x64/dog.jpg.auto.gif"]
    for address in (asked_for.destination, *others):
        blob = rig.storage.put(address, b"x")
        await rig.associations.add(
            Association.generated(asked_for.source, blob, asked_for.specification)
        )
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.DONE
    assert list(rig.storage.objects) == others
    assert (await rig.record()).empty
    assert [event.event_type for event in rig.announced] == ["omni.thumbnail.disassociated"] * 5


async def test_nothing_to_sweep_is_a_success(rig):
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.DONE


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("find load", Code.NOT_FOUND),
        ("stat", Code.UNAVAILABLE),
        ("delete", Code.UNAVAILABLE),
        ("remove save", Code.UNAVAILABLE),
    ],
)
async def test_a_failed_sweep_keeps_its_records_for_the_retry(rig, autojump_clock, method, code):
    await delete_cat(rig)
    for name in method.split():
        rig.faults.fail(name, code)
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.RETRY
    assert len((await rig.record()).entries) == 2
    rig.faults.heal()
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.DONE
    assert rig.storage.objects == {}


async def test_a_thumbnail_that_cannot_be_deleted_keeps_its_record(rig, autojump_clock):
    await delete_cat(rig)
    rig.faults.fail("delete", Code.PERMISSION_DENIED)
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.SKIPPED
    record = await rig.record()
    assert (len(record.entries), len(record.failures)) == (2, bool(rig.ledger))
    rig.faults.heal()
    await rig.orchestrate(storage_deleted(CAT))
    assert (rig.storage.objects, (await rig.record()).empty) == ({}, True)


async def test_permanent_failures_are_named_and_acknowledged(omniverse, autojump_clock, caplog):
    rig = omniverse
    await delete_cat(rig)
    entry = (await rig.associations.find(CAT))[0]
    await rig.associations.add(
        attrs.evolve(entry, key="thumbnail_1x1_PNG_x", thumbnail=Resource(""))
    )
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.SKIPPED
    assert [left.key for left in await rig.associations.find(CAT)] == ["thumbnail_1x1_PNG_x"]
    assert [(r.levelname, "thumbnail_1x1_PNG_x" in r.message) for r in caplog.records] == [
        ("ERROR", True)
    ]


async def test_a_delete_of_a_source_that_exists_is_a_create(rig, autojump_clock):
    await rig.work(*rig.upload())
    assert await rig.orchestrate(storage_deleted(CAT)) is Outcome.DONE
    assert list(rig.storage.objects) == [CAT, SMALL, LARGE]
    assert destinations(rig.published) == [SMALL, LARGE]


async def test_a_source_that_returns_during_the_sweep_gets_jobs(rig, autojump_clock):
    await delete_cat(rig)
    rig.faults.delay("delete", 5)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.orchestrate, storage_deleted(CAT))
        await trio.sleep(1)
        rig.storage.put(CAT, b"back")
    assert destinations(rig.published) == [SMALL, LARGE]
