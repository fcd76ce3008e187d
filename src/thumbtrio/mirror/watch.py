"""`watch`: keeps the pipeline running through deleted records and unmounted disks."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext

import trio

from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.changes import Listener
from thumbtrio.mirror.follow import Follower, Progress
from thumbtrio.mirror.mirror import Storages, open_to_write
from thumbtrio.mirror.settings import WatchSettings
from thumbtrio.mirror.wiring import Wiring, open_pipeline, receiver_of
from thumbtrio.pipeline.reconcile import Plan
from thumbtrio.runtime.tasks import until
from thumbtrio.storage import Presence
from thumbtrio.telemetry import open_monitor

log = logging.getLogger(__name__)


async def run_watch(
    open_storages: Callable[[], AbstractAsyncContextManager[Storages]],
    settings: WatchSettings,
    shutdown: trio.Event,
    *,
    listener: Listener | None = None,
    wiring: Callable[..., Wiring] = Wiring,
    open_link: Callable[[str], Awaitable[None]] | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Runs until `shutdown`, then finishes the work in progress. Started once it has the lock.

    With --http, `open_link` is awaited with a link to the gallery.
    """
    flags, profile = settings.mirror, None
    first_plan = Plan(force=flags.force, prune=flags.prune)
    if settings.http.public and not settings.http.address:
        raise UsageError("--http-public needs --http")
    async with open_monitor(settings.health, shutdown) as monitor, AsyncExitStack() as stack:
        origin = None
        if settings.http.address:
            from thumbtrio.mirror.http.server import open_origin  # It is slow to import.

            origin = await stack.enter_async_context(
                open_origin(settings.http, listener, open_link)
            )
        how = wiring(
            work=flags.work,
            consume=settings.consume,
            observer=monitor.observer,
            listener=origin.hear if origin else listener,
            serves_requests=bool(origin),
            receiver=receiver_of(flags),
        )
        while not shutdown.is_set():
            async with open_storages() as storages:
                source, out = storages.locations.source, storages.locations.out
                if settings.notifications and not source.scheme.has_notifications:
                    raise UsageError(
                        "--notifications is for a bucket: a folder is watched without it"
                    )
                presence = Presence.PRESENT
                async with (
                    open_to_write(storages, flags, profile) as mirror,
                    open_pipeline(mirror, how) as pipeline,
                    origin.serving(pipeline) if origin else nullcontext(Progress()) as progress,
                    until(shutdown),
                ):
                    monitor.consumers, profile = pipeline.consumers, mirror.marker.profile
                    for warning in mirror.warnings(serves_http=bool(origin)):
                        log.warning("[WATCH] %s", warning)
                    log.info("[WATCH] Watching %s; thumbnails go to %s", source.name, out.name)
                    task_status.started()
                    task_status = trio.TASK_STATUS_IGNORED
                    presence = await Follower(pipeline, settings, progress).run(first_plan)
                first_plan, monitor.consumers = Plan(), None
                async with until(shutdown):
                    await _wait_while_unmounted(storages, presence)


async def _wait_while_unmounted(storages: Storages, presence: Presence) -> None:
    out = storages.locations.out
    if presence is Presence.UNMOUNTED:
        log.error(
            "[WATCH] %s seems to be unmounted; waiting for it. If it is gone for good, start again",
            out.name,
        )
    while presence is Presence.UNMOUNTED:
        await trio.sleep(out.scheme.poll_interval)
        presence = await storages.outputs.presence()
    if presence is Presence.DELETED:
        log.warning("[WATCH] The thumbnails' records were deleted; starting afresh")
