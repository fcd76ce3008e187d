"""A fleet's worker: renders for the `sync` or `watch` that has the same locations and broker."""

import logging
from collections.abc import Callable

import attrs
import trio
import trio_util

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.mirror.marker import FORMAT_VERSION, Marker
from thumbtrio.mirror.mirror import Mirror, Storages
from thumbtrio.mirror.settings import FleetWorkerSettings
from thumbtrio.mirror.wiring import QUEUES, Wiring
from thumbtrio.rendering.version import renderer_version
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.runtime.tasks import until
from thumbtrio.storage import Presence
from thumbtrio.telemetry import Monitor, open_monitor

log = logging.getLogger(__name__)


async def run_worker(
    storages: Storages,
    settings: FleetWorkerSettings,
    shutdown: trio.Event,
    *,
    wiring: Callable[..., Wiring] = Wiring,
) -> None:
    """Runs until `shutdown`, and then finishes the work in progress."""
    async with open_monitor(settings.health, shutdown) as monitor:
        how = wiring(work=settings.work, consume=settings.consume, observer=monitor.observer)
        while not shutdown.is_set():
            async with until(shutdown):
                marker = await _wait_for_deployment(storages)
            if not shutdown.is_set():
                async with storages.with_marker(marker) as mirror:
                    await _work_for(mirror, how, monitor)


async def _wait_for_deployment(storages: Storages) -> Marker:
    """Workers may start first. The marker in --out says which queues are theirs."""
    out, logged = storages.locations.out.name, set[str]()

    async def read() -> Marker:
        marker = await storages.read_marker()
        if not marker or not marker.deployment:
            raise ServiceError(
                Code.UNAVAILABLE, f"no `sync` or `watch` with --broker has set up {out}"
            )
        if marker.format < FORMAT_VERSION:
            raise ServiceError(Code.UNAVAILABLE, f"the orchestrator of {out} is an older release")
        return marker

    def log_once(error: ServiceError) -> None:
        if error.message not in logged:
            logged.add(error.message)
            log.warning("[FLEET] Waiting: %s", error)

    return await retry(read, Backoff(1, 1, jitter=False), before_pause=log_once)


async def _work_for(mirror: Mirror, wiring: Wiring, monitor: Monitor) -> None:
    """Until shutdown, or until the deployment is begun afresh."""
    if renderer_version(wiring.work.limits) != mirror.marker.renderer_version:
        log.warning("[FLEET] The orchestrator has other limits or libraries, or is another release")
    # Each job names its variant, so the orchestrator's settings can change without a word to us.
    layout = attrs.evolve(mirror.layout, variants=())
    policy = attrs.evolve(mirror.policy, layout=layout, excludes=lambda address: False)
    async with (
        wiring.open_broker(mirror) as broker,
        wiring.open_worker(mirror, wiring.stores(mirror, broker), policy) as worker,
        wiring.consuming(mirror, broker, [worker.subscription(QUEUES)]) as monitor.consumers,
        until(monitor.shutdown),
    ):
        log.info("[FLEET] The namespace in RabbitMQ is %s", mirror.namespace)
        log.info("[FLEET] Rendering %s into %s", mirror.source.name, mirror.out.name)
        async for _ in trio_util.periodic(mirror.out.scheme.poll_interval):
            if await mirror.presence() is not Presence.PRESENT:
                break
