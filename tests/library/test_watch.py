"""`thumbtrio.watch`."""

import functools
import math
import socket

import httpx
import pytest
import trio

import thumbtrio
from tests.library.conftest import add_pictures, running
from tests.support import BLUE, PATIENCE, eventually, picture
from thumbtrio import UsageError


def watching(source, **keywords):
    return functools.partial(thumbtrio.watch, source, **keywords)


@pytest.fixture
def events():
    return trio.open_memory_channel(math.inf)


async def next_event(events):
    with trio.fail_after(PATIENCE):
        event = await events[1].receive()
    return event["type"], event["data"]


@pytest.mark.slow
async def test_it_tells_of_each_change_until_shutdown(tmp_path, events):
    shutdown = trio.Event()
    async with trio.open_nursery() as nursery:
        await nursery.start(
            watching(tmp_path, size="60x", on_change=events[0].send, shutdown=shutdown)
        )
        (tmp_path / "a.jpg").write_bytes(picture(BLUE))
        kind, data = await next_event(events)
        [thumbnail] = data["thumbnails"]
        assert (kind, data["width"], thumbnail["height"]) == ("thumbnail.ready", 600, 40)
        assert (tmp_path / ".thumbs" / thumbnail["path"]).stat().st_size == thumbnail["bytes"]
        (tmp_path / "a.jpg").unlink()
        assert (await next_event(events))[0] == "thumbnail.removed"
        (tmp_path / "bad.jpg").write_bytes(b"not a picture")
        assert (await next_event(events))[0] == "thumbnail.failed"
        shutdown.set()


async def test_it_has_the_lock_once_started_and_errors_are_raised_singly(photos, tmp_path):
    with pytest.raises(UsageError, match="absent"):
        await thumbtrio.watch(tmp_path / "absent")
    async with trio.open_nursery() as nursery:
        await nursery.start(watching(photos))
        with pytest.raises(UsageError, match=r"(?i)another"):
            await trio.to_thread.run_sync(thumbtrio.sync, photos)
        with pytest.raises(UsageError, match=r"(?i)another"):
            await thumbtrio.watch(photos)
        await trio.to_thread.run_sync(thumbtrio.status, photos)
        nursery.cancel_scope.cancel()


async def test_a_shutdown_or_a_cancellation_that_came_first_ends_it(photos):
    (shutdown := trio.Event()).set()
    async with trio.open_nursery() as nursery:
        await nursery.start(watching(photos, shutdown=shutdown))
    with trio.CancelScope() as scope:
        scope.cancel()
        await thumbtrio.watch(photos)
    assert scope.cancelled_caught


@pytest.mark.slow
async def test_cancelling_several_in_mid_work_leaves_nothing_running(tmp_path):
    folders, before = [add_pictures(tmp_path / name, 100) for name in "ab"], running()

    async def never_return(seen, event):
        seen.set()
        await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        seen = [trio.Event() for _ in folders]
        for folder, event in zip(folders, seen, strict=True):
            on_change = functools.partial(never_return, event)
            nursery.start_soon(watching(folder, size=16, jobs=1, on_change=on_change))
        for event in seen:
            await event.wait()
        nursery.cancel_scope.cancel()
    assert running() <= before
    for folder in folders:
        result = await trio.to_thread.run_sync(thumbtrio.sync, folder)
        assert result.generated + result.reused + result.unchanged == 100


@pytest.mark.slow
async def test_what_on_change_raises_ends_it_and_the_event_comes_again(tmp_path, events):
    with pytest.raises(KeyError, match="mistake"):
        await thumbtrio.watch(add_pictures(tmp_path, 1), on_change=lambda event: event["mistake"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watching(tmp_path, on_change=events[0].send_nowait))
        assert (await next_event(events))[1]["source"] == "0.jpg"
        nursery.cancel_scope.cancel()


@pytest.mark.slow
async def test_its_work_is_not_done_on_the_hosts_loop(tmp_path):
    async with trio.open_nursery() as nursery:
        await nursery.start(watching(tmp_path, size=16))
        (tmp_path / "a.jpg").write_bytes(picture())
        eventually((tmp_path / ".thumbs/16x16/a.jpg.webp").exists)  # This holds the loop.
        nursery.cancel_scope.cancel()


@pytest.mark.slow
async def test_it_serves_thumbnails_with_the_token_given_and_prints_nothing(photos, capfd):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    url = f"http://127.0.0.1:{port}/thumbs/256x256/0.jpg.webp"
    async with trio.open_nursery() as nursery, httpx.AsyncClient(trust_env=False) as client:
        await nursery.start(watching(photos, http=port, http_token="sesame"))
        assert (await client.get(url)).status_code == 401
        reply = await client.get(url, headers={"Authorization": "Bearer sesame"}, timeout=PATIENCE)
        assert reply.headers["Content-Type"] == "image/webp"
        nursery.cancel_scope.cancel()
    assert capfd.readouterr() == ("", "")
