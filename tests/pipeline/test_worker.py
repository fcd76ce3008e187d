import attrs
import pytest
import trio

from tests.pipeline.conftest import CAT, LARGE, LAYOUT, ROOT, SMALL
from thumbtrio import Code, Delivery, Limits, Outcome
from thumbtrio.pipeline.layout import WritePolicy
from thumbtrio.pipeline.observer import Result, Stage
from thumbtrio.pipeline.template import address_md5


async def test_a_job_writes_associates_and_announces_once(rig, autojump_clock):
    events = rig.upload()
    assert await rig.work(*events) is Outcome.DONE
    assert await rig.work(*events) is Outcome.SKIPPED
    assert rig.renderer.decoded == [b"cat"]
    assert rig.storage.objects[SMALL].data == rig.renderer.thumbnail_of(
        b"cat", LAYOUT.specifications[0]
    )
    assert rig.storage.objects[SMALL].content_type == "image/png"
    assert {entry.thumbnail.address for entry in await rig.ledger.find(CAT)} == {SMALL, LARGE}
    assert [event.event_type for event in rig.announced] == ["omni.thumbnail.associated"] * 2


async def test_separate_deliveries_share_one_read_and_one_decode(rig, autojump_clock):
    rig.faults.delay("stat", 0.01)
    async with trio.open_nursery() as nursery:
        for event in rig.upload():
            nursery.start_soon(rig.work, event)
            await trio.sleep(0.005)
    assert (rig.faults.calls["read"], len(rig.renderer.decoded)) == (1, 1)
    assert [report.result for report in rig.reports] == [Result.GENERATED] * 2


async def test_a_stale_job_renders_what_storage_holds_now(rig, autojump_clock):
    stale = rig.upload(b"old")
    await rig.work(*stale)
    rig.upload(b"new")
    await rig.work(*stale)
    assert rig.storage.objects[SMALL].data.startswith(b"new")
    assert len(await rig.ledger.find(CAT)) == 2


async def test_a_source_deleted_during_rendering_keeps_no_thumbnail(rig, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.work, *rig.upload())
        await trio.sleep(0.5)
        del rig.storage.objects[CAT]
    assert (rig.storage.objects, await rig.ledger.find(CAT)) == ({}, [])


async def test_a_source_that_never_holds_still_is_retried(rig, autojump_clock, nursery):
    async def keep_changing():
        while True:
            await trio.sleep(0.3)
            rig.upload()

    nursery.start_soon(keep_changing)
    assert await rig.work(*rig.upload()) is Outcome.RETRY


async def test_storage_may_spell_our_own_write_differently(rig, autojump_clock):
    write = rig.storage.write

    async def respelled(*arguments):
        written = await write(*arguments)
        return attrs.evolve(written, identity=written.identity + "&alias")

    rig.storage.write = respelled
    assert await rig.work(*rig.upload()) is Outcome.DONE
    assert await rig.work(*rig.upload()) is Outcome.DONE
    assert (len(rig.renderer.decoded), len(await rig.ledger.find(CAT))) == (2, 2)


async def test_a_bad_file_loses_its_old_thumbnails_and_is_named_once(rig, autojump_clock, caplog):
    await rig.work(*rig.upload())
    events = rig.upload(b"corrupt")
    assert [await rig.work(*events), await rig.work(*events)] == [Outcome.SKIPPED] * 2
    assert rig.renderer.decoded == [b"cat", b"corrupt"]
    assert list(rig.storage.objects) == [CAT]
    assert caplog.messages == [f"No thumbnail for {CAT}: the picture is corrupt"]
    await rig.work(*rig.upload(b"mended"))
    assert await rig.ledger.find_failures(CAT) == []


async def test_an_entry_that_appears_during_a_slow_look_is_cleared_too(rig, autojump_clock):
    events, slow_worker = rig.upload(), rig.worker
    rig.faults.delay("stat", 10)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(slow_worker.handle, Delivery(1, events))
        await trio.sleep(1)
        rig.faults.heal()
        rig.use_worker(WritePolicy([ROOT]))
        await rig.work(*events)
        rig.upload(b"corrupt")
    assert (list(rig.storage.objects), await rig.ledger.find(CAT)) == ([CAT], [])


async def test_raising_a_limit_gives_a_refused_file_another_chance(rig, autojump_clock):
    events = rig.upload()
    for source_bytes, result in [(2, Result.FAILED), (3, Result.GENERATED)]:
        rig.renderer.limits = Limits(source_bytes=source_bytes)
        rig.use_worker(WritePolicy([ROOT]))
        await rig.work(*events)
        assert rig.reports[-1].result is result


@pytest.mark.parametrize(
    ("method", "code", "outcome", "stage"),
    [
        ("read", Code.UNAVAILABLE, Outcome.RETRY, Stage.DOWNLOAD),
        ("read", Code.PERMISSION_DENIED, Outcome.SKIPPED, Stage.DOWNLOAD),
        ("stat", Code.UNAUTHENTICATED, Outcome.RETRY, Stage.CREDENTIAL),
        ("write", Code.RESOURCE_EXHAUSTED, Outcome.RETRY, Stage.UPLOAD),
        ("write", Code.FAILED_PRECONDITION, Outcome.SKIPPED, Stage.UPLOAD),
        ("add", Code.DEADLINE_EXCEEDED, Outcome.RETRY, Stage.ASSOCIATE),
    ],
)
async def test_other_failures_are_recorded_but_never_final(
    rig, autojump_clock, method, code, outcome, stage
):
    events = rig.upload()
    rig.faults.fail(method, code)
    assert await rig.work(*events) is outcome
    assert rig.reports[0].stage is stage
    assert {f.reason for f in await rig.ledger.find_failures(CAT)} == {
        f"injected failure of {method}"
    }
    rig.faults.heal()
    assert await rig.work(*events) is Outcome.DONE
    assert await rig.ledger.find_failures(CAT) == []


@pytest.mark.parametrize(
    "change",
    [
        {"schema_version": None},
        {"schema_version": 0},
        {"schema_version": 1.5},
        {"schema_version": "1"},
        {"schema_version": float("nan")},
        {"target_type": "FOLDER"},
        {"source": {"resource_address": CAT, "resource_identity": " "}},
        {"source": "cat"},
        {"destination_resource_address": "thumb.png"},
        {"destination_resource_address": ROOT + "x/../cat.jpg"},
        {"specification": None},
        {"width": 8193},
        {"height": True},
        {"encoding_format": "png"},
        {"encoding_format": "JPEG", "quality": 0},
        {"preserve_aspect_ratio": None},
    ],
)
async def test_an_invalid_job_is_acknowledged_and_named(rig, change):
    event = rig.upload()[0]
    message = {
        **event.message,
        "specification": {**event.message["specification"], **change},
        **change,
    }
    assert await rig.work(attrs.evolve(event, message=message)) is Outcome.SKIPPED
    assert [(report.result, report.stage) for report in rig.reports] == [
        (Result.FAILED, Stage.VALIDATION)
    ]
    assert rig.faults.calls == {}


async def test_a_job_of_a_newer_schema_waits_for_a_newer_worker(rig):
    event = attrs.evolve(rig.upload()[0], message={"schema_version": 2.0})
    assert await rig.work(event) is Outcome.RETRY


@pytest.mark.parametrize(
    ("layout", "source", "destination", "written"),
    [
        (None, CAT, f"https://thumbs.example/{address_md5(CAT)}.png", True),
        (None, CAT, ROOT + "new.png", True),
        (None, CAT, ROOT + "contract.pdf", False),
        (None, CAT, "https://s.example/c2/cat.jpg.png", False),
        (None, CAT, ROOT + "..%2Fprivate/cat.jpg.png", False),
        (None, "https://s.example/private/cat.jpg", SMALL, False),
        (LAYOUT, CAT, ROOT + "new.png", False),
        (LAYOUT, CAT, SMALL, True),
    ],
)
async def test_the_worker_stays_in_its_territory(
    rig, autojump_clock, layout, source, destination, written
):
    rig.use_worker(WritePolicy([ROOT], layout))
    rig.storage.put(ROOT + "contract.pdf", b"precious")
    await rig.work(rig.upload(address=source, destination=destination)[0])
    assert rig.faults.calls["write"] == written
    assert rig.reports[0].result is (Result.GENERATED if written else Result.FAILED)


async def test_a_job_from_earlier_settings_follows_the_present_ones(rig, autojump_clock):
    events = rig.upload()
    await rig.work(*events)
    now = attrs.evolve(LAYOUT.specifications[0], quality=50)
    rig.use_worker(WritePolicy([ROOT], attrs.evolve(LAYOUT, specifications=[now], exclusive=True)))
    await rig.work(*events)
    assert list(rig.storage.objects) == [CAT, SMALL]
    assert [entry.generated_with() for entry in await rig.ledger.find(CAT)] == [now]


@pytest.mark.parametrize(
    ("read_ahead", "memory", "seconds"), [(3, 1000, 2), (100, 40, 3), (100, 2, 6)]
)
async def test_sources_in_memory_are_bounded(rig, autojump_clock, read_ahead, memory, seconds):
    rig.renderer.limits = Limits(memory_bytes=memory)
    rig.use_worker(WritePolicy([ROOT]), read_ahead=read_ahead)
    async with trio.open_nursery() as nursery:
        for number in range(6):
            nursery.start_soon(rig.work, *rig.upload(b"ten bytes.", f"{ROOT}{number}.jpg"))
    assert trio.current_time() == seconds
