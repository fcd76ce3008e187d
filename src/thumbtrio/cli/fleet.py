"""`worker --broker`: renders for the `sync` or `watch` that has the same places and broker."""

import functools
import logging

import attrs
import click
import trio
import trio_util

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.consumer import ConsumeSettings
from thumbtrio.core.errors import ServiceError, UsageError
from thumbtrio.core.settings import setting
from thumbtrio.mirror.places import Places, locate
from thumbtrio.mirror.settings import WorkSettings, not_blank
from thumbtrio.mirror.site import (
    consuming,
    open_broker,
    open_stores,
    open_worker,
    prefetch_for,
    template_for,
)
from thumbtrio.mirror.stored import Opened, Stored, open_places
from thumbtrio.mirror.summary import start_logging
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.worker import verdict_of
from thumbtrio.runtime.tasks import until
from thumbtrio.telemetry import HealthSettings, Monitor, open_monitor

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class FleetWorkerSettings:
    storage: str = setting(
        not_blank, "The SOURCE that `sync` or `watch` is given.", flag="--storage", required=True
    )
    out: str | None = setting(not_blank, "Its --out, if it is given one.", flag="--out")
    work: WorkSettings = attrs.field(factory=WorkSettings)
    consume: ConsumeSettings = attrs.field(factory=ConsumeSettings)
    health: HealthSettings = attrs.field(factory=HealthSettings)

    def __attrs_post_init__(self) -> None:
        if not self.work.broker or not self.work.processes:
            raise UsageError("a fleet's worker needs --broker, and --jobs of at least 1")


@click.command()
@with_settings(FleetWorkerSettings)
def worker(settings: FleetWorkerSettings) -> None:
    """Render thumbnails for a RabbitMQ fleet, until SIGTERM or SIGINT."""
    places = locate(settings.storage, settings.out)
    start_logging(places.source, logging.DEBUG if settings.work.verbose else logging.INFO)
    run_until_signalled(functools.partial(_serve, places, settings))


async def _serve(places: Places, settings: FleetWorkerSettings, shutdown: trio.Event) -> None:
    async with (
        open_monitor(settings.health, shutdown) as monitor,
        open_places(places, fleet=True) as opened,
    ):
        while not shutdown.is_set():
            async with until(shutdown):
                stored = await _wait_for_deployment(opened)
            if not shutdown.is_set():
                await _work_for(stored, settings, monitor)


async def _wait_for_deployment(opened: Opened) -> Stored:
    """Workers may start first. The marker in --out says which queues are theirs."""
    logged = None
    while True:
        try:
            marker = await opened.read_marker()
            if marker and marker.deployment:
                return opened.claimed(marker)
            obstacle = f"no `sync` or `watch` with --broker has set up {opened.places.out.name}"
        except ServiceError as error:
            if not error.retryable:
                raise
            obstacle = error.message
        if obstacle != logged:
            log.warning("[FLEET] Waiting: %s", logged := obstacle)
        await trio.sleep(1)


async def _work_for(stored: Stored, settings: FleetWorkerSettings, monitor: Monitor) -> None:
    """Until shutdown, or until the deployment is begun afresh."""
    work = settings.work
    if verdict_of(work.limits) != stored.marker.verdict_of:
        log.warning("[FLEET] The orchestrator has other limits, or is another release")
    # Each job names its specification, so the orchestrator's can change without a word to us.
    layout = Layout(template_for(stored), specifications=())
    async with (
        open_broker(stored, work) as broker,
        open_stores(stored, broker) as stores,
        open_worker(stored, work, stores, layout, monitor.observer) as role,
        consuming(broker, [role], settings.consume, prefetch_for(stored.places, work)) as consumers,
        until(monitor.shutdown),
    ):
        monitor.consumers = consumers
        log.info("[FLEET] Rendering %s into %s", stored.places.source.name, stored.places.out.name)
        async for _ in trio_util.periodic(stored.glance):
            if not await stored.is_intact():
                break
