import attrs
import pytest
import trio

from tests.pipeline.conftest import CAT, LARGE, LAYOUT, MIRRORED, ROOT, SMALL
from thumbtrio import Code, Delivery, Limits, Outcome
from thumbtrio.core.addresses import Resource
from thumbtrio.pipeline.observer import Result, Stage
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.template import address_md5
from thumbtrio.records.association import Association
from thumbtrio.runtime.budget import Budget


async def test_a_job_writes_associates_and_announces_once(rig, autojump_clock):
    events = rig.upload()
    assert await rig.work(*events) is Outcome.DONE
    assert await rig.work(*events) is Outcome.SKIPPED
    assert rig.renderer.decoded == [b"cat"]
    assert rig.storage.objects[SMALL].data == rig.renderer.thumbnail_of(
        b"cat", LAYOUT.variants[0].specification
    )
    assert rig.storage.objects[SMALL].content_type == "image/png"
    assert {entry.thumbnail.address for entry in (await rig.record()).entries} == {SMALL, LARGE}
    assert [event.event_type for event in rig.announced] == ["omni.thumbnail.associated"] * 2


async def test_separate_deliveries_share_one_read_and_one_decode(omniverse, autojump_clock):
    rig = omniverse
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
    assert len((await rig.record()).entries) == 2


async def test_a_source_deleted_during_rendering_keeps_no_thumbnail(rig, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.work, *rig.upload())
        await trio.sleep(0.5)
        del rig.storage.objects[CAT]
    assert (rig.storage.objects, (await rig.record()).entries) == ({}, ())


async def test_a_source_that_never_holds_still_is_retried(rig, autojump_clock, nursery):
    async def keep_changing():
        while True:
            await trio.sleep(0.3)
            rig.upload(b"%f" % trio.current_time())

    nursery.start_soon(keep_changing)
    assert await rig.work(*rig.upload()) is Outcome.RETRY


async def test_storage_may_spell_our_own_write_differently(omniverse, autojump_clock):
    rig = omniverse
    write = rig.storage.write

    async def respelled(*arguments):
        written = await write(*arguments)
        return attrs.evolve(written, identity=written.identity + "&alias")

    rig.storage.write = respelled
    assert await rig.work(*rig.upload()) is Outcome.DONE
    assert await rig.work(*rig.upload()) is Outcome.DONE
    assert (len(rig.renderer.decoded), len((await rig.record()).entries)) == (2, 2)


async def test_a_bad_file_loses_its_old_thumbnails_and_is_named_once(
    mirror, autojump_clock, caplog
):
    rig = mirror
    await rig.work(*rig.upload())
    events = rig.upload(b"corrupt")
    assert [await rig.work(*events), await rig.work(*events)] == [Outcome.SKIPPED] * 2
    assert rig.renderer.decoded == [b"cat", b"corrupt"]
    assert list(rig.storage.objects) == [CAT]
    assert caplog.messages == [f"No thumbnail for {CAT}: the picture is corrupt"]
    await rig.work(*rig.upload(b"mended"))
    assert (await rig.record()).failures == ()


async def test_an_entry_that_appears_during_a_slow_look_is_cleared_too(rig, autojump_clock):
    events, slow_worker = rig.upload(), rig.worker
    rig.faults.delay("stat", 10)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(slow_worker.handle, Delivery(1, events))
        await trio.sleep(1)
        rig.faults.heal()
        rig.use_worker(WritePolicy([ROOT], MIRRORED if rig.ledger else None))
        await rig.work(*events)
        rig.upload(b"corrupt")
    assert (list(rig.storage.objects), (await rig.record()).entries) == ([CAT], ())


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
    ],
)
async def test_other_failures_are_recorded_but_never_final(
    mirror, autojump_clock, method, code, outcome, stage
):
    rig = mirror
    events = rig.upload()
    rig.faults.fail(method, code)
    assert await rig.work(*events) is outcome
    assert rig.reports[0].stage is stage
    assert {f.reason for f in (await rig.record()).failures} == {f"injected failure of {method}"}
    rig.faults.heal()
    assert await rig.work(*events) is Outcome.DONE
    assert (await rig.record()).failures == ()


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
async def test_the_worker_stays_in_its_prefixes(
    omniverse, autojump_clock, layout, source, destination, written
):
    rig = omniverse
    rig.use_worker(WritePolicy([ROOT], layout))
    rig.storage.put(ROOT + "contract.pdf", b"precious")
    await rig.work(rig.upload(address=source, destination=destination)[0])
    assert rig.faults.calls["write"] == written
    assert rig.reports[0].result is (Result.GENERATED if written else Result.FAILED)


@pytest.mark.parametrize("present", [True, False])
@pytest.mark.parametrize("claimed", [True, False])
@pytest.mark.parametrize("victim", ["banana.jpg", "2024/a.jpg", "2024/IMG_a.jpg", "data.jpg.txt"])
async def test_a_wrong_job_touches_no_file_of_anybody_else(
    omniverse, autojump_clock, victim, present, claimed
):
    rig, source = omniverse, ROOT + "a.jpg"
    precious = rig.storage.put(ROOT + victim, b"precious")
    [event, _] = rig.upload(address=source, destination=ROOT + victim)
    if claimed:  # Any caller of the API can say that we generated it.
        specification = LAYOUT.variants[0].specification
        await rig.associations.add(
            Association.generated(Resource(source, "s"), precious, specification)
        )
    if not present:
        del rig.storage.objects[source]
    await rig.work(event)
    assert rig.storage.objects[ROOT + victim].data == b"precious"


async def test_a_wrong_job_leaves_the_thumbnail_of_another_source(omniverse, autojump_clock):
    rig = omniverse
    await rig.work(*rig.upload())
    await rig.work(rig.upload(b"dog", ROOT + "dog.jpg", destination=SMALL)[0])
    assert rig.storage.objects[SMALL].data.startswith(b"cat")


@pytest.mark.parametrize("content", [b"cat", b"corrupt", None])
async def test_a_hand_made_thumbnail_stays(rig, autojump_clock, content):
    rig.storage.put(SMALL, b"hand-made")
    events = rig.upload(content or b"gone")
    if content is None:
        del rig.storage.objects[CAT]
    await rig.work(*events)
    assert rig.storage.objects[SMALL].data == b"hand-made"
    if content == b"cat":
        assert SMALL in rig.reports[0].reason
        assert rig.storage.objects[LARGE].data.startswith(b"cat")


async def test_a_thumbnail_that_was_never_recorded_is_still_ours(rig, autojump_clock):
    rig.faults.fail("add", Code.DEADLINE_EXCEEDED)
    rig.faults.fail("save", Code.DEADLINE_EXCEEDED)
    assert await rig.work(*rig.upload(b"old")) is Outcome.RETRY
    assert rig.reports[0].stage is Stage.ASSOCIATE
    rig.faults.heal()
    assert await rig.work(*rig.upload(b"new")) is Outcome.DONE
    assert rig.storage.objects[SMALL].data.startswith(b"new")


async def test_the_third_crash_is_final_for_that_version(rig, autojump_clock):
    events = rig.upload(b"crash")
    outcomes = [await rig.work(*events) for _ in range(5)]
    assert outcomes == [Outcome.RETRY] * 2 + [Outcome.SKIPPED] * 3
    assert len(rig.renderer.decoded) == 3
    assert await rig.work(*rig.upload(b"crash again")) is Outcome.RETRY


async def test_a_file_that_never_rests_holds_two_deliveries(rig, autojump_clock):
    held, most = 0, 0

    async def deliver(events):
        nonlocal held
        held += 1
        await rig.work(*events)
        held -= 1

    async with trio.open_nursery() as nursery:
        for number in range(1000):
            nursery.start_soon(deliver, rig.upload(b"%d" % number))
            await trio.sleep(0.04)
            most = max(most, held)
    assert most == 2
    assert rig.storage.objects[SMALL].data.startswith(b"999")
    assert Result.WILL_RETRY not in {report.result for report in rig.reports}


async def test_the_same_bytes_are_rendered_once(mirror, autojump_clock):
    rig = mirror
    async with trio.open_nursery() as nursery:
        for name in ("cat", "copy", "another"):
            nursery.start_soon(rig.work, *rig.upload(address=f"{ROOT}{name}.jpg"))
    written = rig.storage.objects[SMALL]
    assert await rig.work(*rig.upload()) is Outcome.SKIPPED
    assert (rig.renderer.decoded, rig.storage.objects[SMALL]) == ([b"cat"], written)
    assert sorted(change.result.name for change in rig.changes) == ["GENERATED", "REUSED", "REUSED"]


async def test_an_altered_thumbnail_is_never_copied(mirror, autojump_clock):
    await mirror.work(*mirror.upload())
    mirror.storage.put(SMALL, b"spoilt")
    await mirror.work(*mirror.upload(address=ROOT + "copy.jpg"))
    assert mirror.storage.objects[SMALL.replace("cat", "copy")].data.startswith(b"cat")


def restyled(rig, **changes):
    """A worker that wants only the small variant, changed so; and its job."""
    small = LAYOUT.variants[0]
    variant = attrs.evolve(small, specification=attrs.evolve(small.specification, **changes))
    rig.use_worker(WritePolicy([ROOT], attrs.evolve(MIRRORED, variants=[variant])))
    return MIRRORED.job(Resource(CAT, "any"), variant)


async def test_a_job_from_earlier_settings_follows_the_present_ones(mirror, autojump_clock):
    await mirror.work(*(events := mirror.upload()))
    job = restyled(mirror, quality=50)
    await mirror.work(*events)
    assert {e.variant for e in (await mirror.record()).entries} == {job.variant, LAYOUT.variants[1]}


@pytest.mark.parametrize(
    ("content", "prune", "kept"),
    [(b"cat", False, True), (b"cat", True, False), (b"dog", False, False)],
)
async def test_a_dropped_variant_stays_until_it_is_pruned_or_stale(
    mirror, autojump_clock, content, prune, kept
):
    await mirror.work(*mirror.upload())
    mirror.upload(content)
    await mirror.work(attrs.evolve(restyled(mirror), prune=prune).to_event({}))
    assert (LARGE in mirror.storage.objects) == kept


async def test_no_thumbnail_goes_before_its_successor_exists(mirror, autojump_clock):
    await mirror.work(*mirror.upload())
    before = dict(mirror.storage.objects)
    mirror.renderer.limits = Limits(source_bytes=1)
    await mirror.work(attrs.evolve(restyled(mirror, quality=50), prune=True).to_event({}))
    assert (mirror.reports[-1].result, mirror.storage.objects) == (Result.FAILED, before)


async def test_ensure_goes_ahead_of_the_backlog(mirror, autojump_clock, nursery):
    cores, convert = Budget(1), mirror.renderer.convert

    async def on_one_core(*arguments):
        async with cores.reserve(1):
            return await convert(*arguments)

    mirror.renderer.convert = on_one_core
    mirror.use_worker(WritePolicy([ROOT], MIRRORED), read_ahead=100)
    for number in range(50):
        nursery.start_soon(mirror.work, *mirror.upload(b"%d" % number, f"{ROOT}{number}.jpg"))
        await trio.sleep(0.001)
    mirror.upload()
    for address, done_by in (CAT, 2.01), (ROOT + "49.jpg", 4.01):  # One new, and one waiting.
        source = await mirror.storage.stat(address)
        assert await mirror.worker.ensure(source, LAYOUT.variants) == []
        assert len((await mirror.record(address)).entries) == 2
        assert trio.current_time() <= done_by


@pytest.mark.parametrize(
    ("read_ahead", "memory", "seconds"), [(3, 1000, 2), (100, 40, 3), (100, 2, 6)]
)
async def test_sources_in_memory_are_bounded(
    omniverse, autojump_clock, read_ahead, memory, seconds
):
    rig = omniverse
    rig.renderer.limits = Limits(memory_bytes=memory)
    rig.use_worker(WritePolicy([ROOT]), read_ahead=read_ahead)
    async with trio.open_nursery() as nursery:
        for number in range(6):
            nursery.start_soon(rig.work, *rig.upload(b"ten bytes.", f"{ROOT}{number}.jpg"))
    assert trio.current_time() == seconds
