"""Many requests at once, and shutdown. The server runs in the test, which holds up its renders."""

import functools
import os
import re
from contextlib import asynccontextmanager, nullcontext

import httpx
import pytest
import trio

from tests.http.origin import TOKEN
from tests.support import PATIENCE
from thumbtrio.core.settings import load
from thumbtrio.mirror.http import app, thumbnails
from thumbtrio.mirror.mirror import open_located
from thumbtrio.mirror.settings import WatchSettings
from thumbtrio.mirror.watch import run_watch
from thumbtrio.mirror.wiring import Wiring
from thumbtrio.testing.rendering import FakeRenderer

pytestmark = pytest.mark.slow


class HeldRenderer(FakeRenderer):
    def __init__(self):
        super().__init__()
        self.begun, self.release = 0, trio.Event()
        self.release.set()

    async def convert(self, *arguments):
        self.begun += 1
        await self.release.wait()
        return await super().convert(*arguments)


async def eventually(condition):
    with trio.fail_after(PATIENCE):
        while not condition():
            await trio.sleep(0.01)


class Served:
    """Three public sources, changed behind the watcher's back: only a request renders them."""

    def __init__(self, library):
        self.library, self.renderer, self.shutdown = library, HeldRenderer(), trio.Event()
        self.replies = []

    def change(self, name, data):
        (self.library.base / name).write_bytes(data)

    async def get(self, name, **options):
        self.replies.append(await self.client.get(f"/thumbs/256x256/{name}.webp", **options))
        return self.replies[-1]

    @asynccontextmanager
    async def running(self):
        library, names = self.library, ["a.jpg", "b.jpg", "c.jpg"]
        library.source.chmod(0o755)
        for name in names:
            os.link(library.add(name, name.encode()), library.base / name)
            (library.base / name).chmod(0o644)
        async with self.serving():
            while (await self.status())["counts"]["current"] < 3:
                await trio.sleep(0.01)
            await trio.sleep(0.2)  # A visit ends with one more look at its source.
            self.renderer.begun, self.renderer.release = 0, trio.Event()
            for name in names:
                self.change(name, b"new " + name.encode())
            yield self

    async def status(self):
        return (await self.client.get("/api/status")).json()

    @asynccontextmanager
    async def serving(self):
        flags = {"--http": ["0"], "--http-public": ["true"], "--jobs": ["4"]}
        settings = load(WatchSettings, flags, {"THUMBTRIO_HTTP_TOKEN": TOKEN})
        send, links = trio.open_memory_channel(1)
        watch = functools.partial(
            run_watch,
            wiring=functools.partial(Wiring, open_renderer=lambda *_: nullcontext(self.renderer)),
            open_link=send.send,
        )
        storages = functools.partial(open_located, str(self.library.source), settings.mirror)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, storages, settings, self.shutdown)
            async with httpx.AsyncClient(
                base_url=re.sub(r"/\?.*", "", await links.receive()),
                headers={"authorization": f"Bearer {TOKEN}"},
                limits=httpx.Limits(),
                timeout=PATIENCE,
                trust_env=False,
            ) as self.client:
                yield
            self.renderer.release.set()
            self.shutdown.set()


async def test_a_hundred_requests_share_one_render(library, monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUESTS", 100)
    async with Served(library).running() as served, trio.open_nursery() as nursery:
        for _ in range(101):
            nursery.start_soon(served.get, "a.jpg")
        await eventually(lambda: served.replies)  # The one too many.
        served.renderer.release.set()
    assert [reply.status_code for reply in served.replies] == [503] + [200] * 100
    assert {r.content for r in served.replies[1:]} == {library.thumbnail("a.jpg").read_bytes()}
    assert served.renderer.begun == 1


async def test_past_the_bound_a_miss_is_refused_at_once_and_a_hit_is_not(library, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_RENDERS", 1)
    async with Served(library).running() as served, trio.open_nursery() as nursery:
        served.renderer.release.set()
        await served.get("c.jpg")
        served.renderer.release = trio.Event()
        nursery.start_soon(served.get, "a.jpg")
        await eventually(lambda: served.renderer.begun == 2)
        refused = await served.get("b.jpg")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert (await served.get("c.jpg")).status_code == 200
        served.renderer.release.set()


async def test_a_render_outlives_its_request(library, monkeypatch):
    monkeypatch.setattr(thumbnails, "LONGEST_WAIT", 0.05)
    async with Served(library).running() as served:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(served.get, "a.jpg")
            await eventually(lambda: served.renderer.begun)
            nursery.cancel_scope.cancel()
        assert (await served.get("a.jpg")).status_code == 503
    assert b"new a.jpg" in library.thumbnail("a.jpg").read_bytes()
    assert served.renderer.begun == 1


async def test_a_source_that_changes_during_its_render_is_served_as_it_ends(library):
    async with Served(library).running() as served, trio.open_nursery() as nursery:
        nursery.start_soon(served.get, "a.jpg")
        await eventually(lambda: served.renderer.begun)
        served.change("a.jpg", b"newest")
        served.renderer.release.set()
    assert b"newest" in served.replies[0].content


async def test_requests_cannot_have_a_failed_or_private_source_rendered_again_and_again(library):
    async with Served(library).running() as served:
        served.renderer.release.set()
        served.change("a.jpg", b"corrupt")
        served.change("b.jpg", b"crash")
        (library.base / "c.jpg").chmod(0o600)
        for name, status in [("a.jpg", 422), ("b.jpg", 503), ("c.jpg", 404)] * 3:
            assert (await served.get(name, headers={"authorization": ""})).status_code == status
        assert served.renderer.begun == 2
        served.change("b.jpg", b"mended")
        assert (await served.get("b.jpg")).status_code == 200


async def test_counts_do_not_wait_for_a_scan_that_waits_for_the_workers(library):
    for number in range(3000):
        library.add(f"{number // 100}/{number}.jpg", b"%d" % number)
        library.add(f"{number // 100}/{number}.txt", b"")
    served = Served(library)
    served.renderer.release = trio.Event()
    with trio.fail_after(PATIENCE), trio.CancelScope() as scope:
        async with served.serving():
            expected = {"current": 0, "pending": 3000, "failed": 0, "skipped": 3000}
            while (status := await served.status())["counts"] != expected:
                await trio.sleep(0.05)
            assert status["scanning"]
            scope.cancel()


async def test_shutdown_answers_the_requests_in_hand(library):
    async with Served(library).running() as served, trio.open_nursery() as nursery:
        nursery.start_soon(served.get, "a.jpg")
        await eventually(lambda: served.renderer.begun)
        served.shutdown.set()
        while (await served.client.get("/api/status")).status_code != 503:
            await trio.sleep(0.01)
        served.renderer.release.set()
    assert b"new a.jpg" in served.replies[0].raise_for_status().content
