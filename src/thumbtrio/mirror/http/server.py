"""The server's life: it listens for all of `watch`, through each pipeline that is started."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from thumbtrio.api.guard import RequestRules
from thumbtrio.api.http import open_http_server
from thumbtrio.api.listening import ListenAddress, is_loopback
from thumbtrio.mirror.changes import Listener, Notice
from thumbtrio.mirror.follow import Progress
from thumbtrio.mirror.http.access import Access
from thumbtrio.mirror.http.app import App, Backend
from thumbtrio.mirror.http.gallery import read_gallery
from thumbtrio.mirror.http.sources import Sources
from thumbtrio.mirror.http.thumbnails import Thumbnails
from thumbtrio.mirror.http.tracker import Tracker
from thumbtrio.mirror.settings import HttpSettings
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_POLL = 0.01
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Origin:
    """`hear` takes the place of `listener`, and passes each notice on to it."""

    def __init__(
        self, app: App, listener: Listener | None, on_ready: Callable[[], Awaitable[None]]
    ) -> None:
        self._app = app
        self._listener = listener
        self._on_ready: Callable[[], Awaitable[None]] | None = on_ready

    async def hear(self, notice: Notice) -> None:
        if self._app.backend:
            self._app.backend.tracker.hear(notice)
        self._app.events.publish(notice.body)
        if self._listener:
            await self._listener(notice)

    @asynccontextmanager
    async def serving(self, pipeline: Pipeline) -> AsyncIterator[Progress]:
        """When the block ends, new requests get 503, and those in progress are finished."""
        assert pipeline.worker
        async with open_service_nursery() as services:
            tracker = Tracker(pipeline)
            thumbnails = Thumbnails(pipeline.mirror, pipeline.worker, tracker.catalog, services)
            backend = self._app.backend = Backend(thumbnails, Sources(pipeline, tracker), tracker)
            services.start_soon(tracker.run)
            services.start_soon(backend.sources.feed_retries)
            if self._on_ready:
                services.start_soon(self._on_ready)
                self._on_ready = None
            try:
                yield tracker
                self._app.backend = None
                with trio.move_on_after(_DRAIN_SECONDS):
                    await _wait_answered(backend)
                    await thumbnails.wait_idle()
            finally:
                self._app.backend = None
                self._app.events.end_streams()
                for request in backend.requests:
                    request.cancel()
                with trio.CancelScope(shield=True):
                    await _wait_answered(backend)


async def _wait_answered(backend: Backend) -> None:
    while backend.requests:  # noqa: ASYNC110 (an event would cost every request something)
        await trio.sleep(_POLL)


@asynccontextmanager
async def open_origin(
    settings: HttpSettings,
    listener: Listener | None,
    open_link: Callable[[str], Awaitable[None]] | None,
) -> AsyncIterator[Origin]:
    """Raises ServiceError if it cannot listen. `open_link` gets a link that works once."""
    assert settings.address
    host, port = settings.address
    access = Access(settings.token)
    app = App(access, settings.public, await trio.to_thread.run_sync(read_gallery))
    rules = RequestRules(local_only=False, local_host=is_loopback(host), max_body=2**20)
    async with open_http_server(app, host, port, rules) as server:
        link = f"http://{ListenAddress(_LOOPBACK_FOR.get(host, host), server.port)}/?token="

        async def announce() -> None:
            # Even --quiet must show a token that nobody could know otherwise.
            is_needed = not settings.token and not log.isEnabledFor(logging.INFO)
            level = logging.WARNING if is_needed else logging.INFO
            log.log(level, "[HTTP] The gallery is at %s", link + access.link_key)
            if open_link:
                await open_link(link + access.single_use_key())

        yield Origin(app, listener, announce)
