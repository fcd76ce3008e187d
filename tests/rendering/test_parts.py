"""Sources that are read in part."""

import io
import random
import sys

import pytest
import trio

from tests.imaging.pictures import saved, scene
from tests.rendering.faulty import GIF
from thumbtrio import Code, Limits, RenderError, ServiceError, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.blocks import BLOCK_BYTES, extent
from thumbtrio.rendering.imaging.source_file import OpenedSource
from thumbtrio.rendering.protocol import Cause

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MIB = 2**20
ICON = [Specification(16, 16, "png")]
PICTURE = saved(scene((40, 30)), "GIF")
FROM_THE_END = f"file.seek(-{len(PICTURE)}, 2); picture = file.read()"
SWALLOWING = "try: file.read()\nexcept Exception: pass"


class Huge:
    """Code for the faulty decoder, zeros, and a picture at the very end."""

    def __init__(self, code, size=20 * 2**30, before_read=trio.lowlevel.checkpoint):
        self.size, self.bytes_read = size, 0
        self._head, self._before_read = b"PART" + code.encode(), before_read

    async def read(self, blocks):
        await self._before_read()
        start, length = extent(blocks, self.size)
        self.bytes_read += length
        data = (self._head if start == 0 else b"").ljust(length, b"\0")
        return data[: -len(PICTURE)] + PICTURE if start + length == self.size else data


def opened(data, limits=None):
    requests = []

    def fetch(blocks):
        requests.append(blocks)
        return data[blocks.start * BLOCK_BYTES : blocks.stop * BLOCK_BYTES]

    return OpenedSource(len(data), fetch, limits or Limits()).open(), requests


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 1, 11 * MIB])
def test_an_opened_source_reads_like_a_file(size):
    chance = random.Random(size)
    data = chance.randbytes(size)
    (ours, _), theirs = opened(data), io.BytesIO(data)
    for _ in range(60):
        offset = chance.randint(0, size + 9)
        place = chance.choice([(offset, 0), (0, 1), (9 - offset if size > 9 else 0, 2)])
        length = chance.choice([0, 1, 100, 70_000, 5 * MIB, -1])
        assert (ours.seek(*place), ours.read(length)) == (theirs.seek(*place), theirs.read(length))


def test_small_reads_straight_on_make_few_requests():
    file, requests = opened(bytes(8 * MIB))
    while file.read(4096):
        pass
    assert len(requests) <= 12


def test_a_file_within_the_limit_may_be_read_again_but_not_for_ever():
    file, _ = opened(bytes(20 * MIB), Limits(source_bytes=20 * MIB))
    assert [(file.seek(0), len(file.read())) for _ in range(4)] == [(0, 20 * MIB)] * 4
    file.seek(0)
    with pytest.raises(RenderError, match="--max-source-bytes"):
        file.read()


def test_a_large_file_of_no_known_format_is_told_from_its_start(tmp_path):
    with open(tmp_path / "disk", "wb") as file:
        file.truncate(2**30)
    with pytest.raises(RenderError) as caught:
        render(tmp_path / "disk", ICON)
    assert caught.value.cause is Cause.UNSUPPORTED


@pytest.mark.usefixtures("faulty_decoder")
async def test_the_limit_bounds_what_is_read_and_not_the_size():
    modest, greedy = Huge(FROM_THE_END), Huge(SWALLOWING)
    async with open_render_pool(1, Limits(source_bytes=9 * MIB)) as pool:
        assert (await pool.convert(greedy, ICON)).error.cause is Cause.OVER_LIMIT
        assert (await pool.convert(modest, ICON)).results == render(PICTURE, ICON)
    assert modest.bytes_read == 2 * BLOCK_BYTES
    assert greedy.bytes_read <= 9 * MIB


@pytest.mark.usefixtures("faulty_decoder")
async def test_a_failed_read_is_raised_and_is_never_the_files_fault():
    async def fail_later():
        if source.bytes_read:
            raise ServiceError(Code.UNAVAILABLE, "storage is down")

    source = Huge(SWALLOWING, before_read=fail_later)
    async with open_render_pool(1, Limits()) as pool:
        with pytest.raises(ServiceError, match="storage is down"):
            await pool.convert(source, ICON)
        assert await pool.render(GIF, ICON) == render(GIF, ICON)


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
async def test_waiting_for_storage_is_no_timeout_and_holds_up_no_other_source(nursery):
    asked, answered = trio.Event(), trio.Event()

    async def stall():
        asked.set()
        await answered.wait()

    async def pass_by():
        await asked.wait()
        assert await pool.render(GIF, ICON) == render(GIF, ICON)
        await trio.sleep(2)
        answered.set()

    async with open_render_pool(1, Limits(seconds=2)) as pool:
        nursery.start_soon(pass_by)
        rendered = await pool.convert(Huge(FROM_THE_END, before_read=stall), ICON)
    assert rendered.results == render(PICTURE, ICON)


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
@pytest.mark.parametrize("blocks", ["0, 65", "-1, 1", "5, 5", f"{2**40}, {2**40 + 1}", "0, 64"])
async def test_a_process_that_asks_for_more_than_it_may_is_ended(blocks):
    source = Huge(f"while True: file.raw._source._fetch(range({blocks}))")
    async with open_render_pool(1, Limits(source_bytes=4 * MIB)) as pool:
        assert (await pool.convert(source, ICON)).error.cause is Cause.CRASHED
    assert source.bytes_read <= 16 * MIB
