"""A source that is read in part is never rendered twice, and never taken for another."""

import pytest

from tests.pipeline.conftest import CAT, ROOT, SMALL
from tests.simulation.clips import SIZE, clip
from thumbtrio import Code, Limits, Outcome
from thumbtrio.pipeline.observer import Stage
from thumbtrio.rendering.blocks import BLOCK_BYTES

CLIP, COPY = ROOT + "clip.mp4", ROOT + "copy.mp4"


def shown(rig, source):
    thumbnail = rig.storage.objects[SMALL.replace("cat.jpg", source.removeprefix(ROOT))]
    return thumbnail.data.partition(b" as ")[0]


async def test_a_source_over_the_byte_limit_is_read_in_part(rig, autojump_clock):
    rig.renderer.limits = Limits(source_bytes=SIZE // 2)
    assert await rig.work(*rig.upload(clip(b"cat"), CLIP)) is Outcome.DONE
    assert shown(rig, CLIP) == b"cat"
    assert (rig.faults.calls["read"], rig.faults.calls["read_range"]) == (0, 3 if rig.ledger else 2)


@pytest.mark.parametrize(("address", "data"), [(CLIP, b"cat"), (CAT, b"cat#" + bytes(SIZE))])
async def test_a_small_source_or_a_photograph_costs_one_read(rig, autojump_clock, address, data):
    await rig.work(*rig.upload(data, address))
    assert (rig.faults.calls["read"], rig.faults.calls["read_range"]) == (1, 0)


async def test_a_large_photograph_with_no_extension_is_read_whole(mirror, autojump_clock):
    await mirror.work(*mirror.upload(b"\xff\xd8\xff#" + bytes(SIZE), ROOT + "photo"))
    assert (mirror.faults.calls["read"], mirror.faults.calls["read_range"]) == (1, 1)


@pytest.mark.parametrize("address", [CLIP, COPY])
@pytest.mark.parametrize(
    ("data", "decoded"),
    [
        (clip(b"cat"), [b"cat"]),
        (clip(b"cat", unread=b"another soundtrack"), [b"cat"]),
        (clip(b"dog"), [b"cat", b"dog"]),
    ],
    ids=["same", "changed where no decoder looks", "changed between equal ends"],
)
async def test_thumbnails_are_reused_only_if_what_was_read_is_the_same(
    mirror, autojump_clock, address, data, decoded
):
    await mirror.work(*mirror.upload(clip(b"cat"), CLIP))
    await mirror.work(*mirror.upload(data, address))
    assert (mirror.renderer.decoded, shown(mirror, address)) == (decoded, decoded[-1])


async def test_bytes_that_their_extension_makes_another_format_are_rendered_again(
    mirror, autojump_clock
):
    for name in "a.tif", "b.tiff", "a.nef":
        await mirror.work(*mirror.upload(b"II*\0", ROOT + name))
    assert len(mirror.renderer.decoded) == 2


async def test_a_copy_remembers_what_its_thumbnails_were_made_from(mirror, autojump_clock):
    for picture, address in (b"cat", CLIP), (b"cat", COPY), (b"dog", COPY):
        await mirror.work(*mirror.upload(clip(picture), address))
    assert (shown(mirror, CLIP), shown(mirror, COPY)) == (b"cat", b"dog")


async def test_a_source_that_is_mended_between_equal_ends_is_tried_again(mirror, autojump_clock):
    await mirror.work(*mirror.upload(clip(b"corrupt"), CLIP))
    await mirror.work(*mirror.upload(clip(b"cat"), CLIP))
    assert (shown(mirror, CLIP), (await mirror.record(CLIP)).failures) == (b"cat", ())


@pytest.mark.parametrize("good_reads", [0, 1, 2])
async def test_a_short_read_is_retried_and_is_not_the_files_fault(
    mirror, autojump_clock, good_reads
):
    rig, read_range, lengths = mirror, mirror.storage.read_range, []

    async def flaky(version, start, length):
        lengths.append(length)
        return await read_range(version, start, length - (len(lengths) > good_reads))

    rig.storage.read_range, events = flaky, rig.upload(clip(b"cat"), CLIP)
    await rig.work(*events)
    assert {report.stage for report in rig.reports} == {Stage.DOWNLOAD}
    assert {failure.refused_by for failure in (await rig.record(CLIP)).failures} == {""}
    rig.storage.read_range = read_range
    assert await rig.work(*events) is Outcome.DONE
    assert set(lengths) == {BLOCK_BYTES}


async def test_a_source_that_is_replaced_between_reads_is_begun_again(rig, autojump_clock):
    read_range = rig.storage.read_range

    async def replacing(*arguments):
        data, rig.storage.read_range = await read_range(*arguments), read_range
        rig.upload(clip(b"dog"), CLIP)
        return data

    rig.storage.read_range = replacing
    assert await rig.work(*rig.upload(clip(b"cat"), CLIP)) is Outcome.DONE
    assert shown(rig, CLIP) == b"dog"


@pytest.mark.parametrize(("limit", "decoded"), [(SIZE, [b"cat"]), (SIZE - 1, [])])
async def test_without_ranges_the_limit_bounds_the_whole_file(rig, autojump_clock, limit, decoded):
    rig.renderer.limits = Limits(source_bytes=limit)
    rig.faults.fail("read_range", Code.UNIMPLEMENTED)
    await rig.work(*rig.upload(clip(b"cat"), CLIP))
    assert rig.renderer.decoded == decoded
