"""What an operator sees: probes, metrics, traces and JSON logs.

Importing the package costs nothing. Its submodules load their libraries when they are asked for.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from thumbtrio.consumer import Consumer
from thumbtrio.core.settings import integer, setting
from thumbtrio.pipeline.observer import UNOBSERVED, Observer

EVERY_INTERFACE = "0.0.0.0"


@attrs.frozen(kw_only=True)
class HealthSettings:
    port: int | None = setting(
        integer(1, 65535),
        "Serve /healthz, /readyz and /metrics on this port.",
        variable="HEALTH_PORT",
    )


@attrs.define
class Monitor:
    """Give `observer` to the pipeline, and set `consumers` once they exist."""

    shutdown: trio.Event
    observer: Observer = UNOBSERVED
    consumers: Sequence[Consumer] | None = None

    def ready(self) -> bool:
        if self.consumers is None or self.shutdown.is_set():
            return False
        states = [consumer.statistics() for consumer in self.consumers]
        return all(state.connected_at is not None and not state.blocked for state in states)


@asynccontextmanager
async def open_monitor(settings: HealthSettings, shutdown: trio.Event) -> AsyncIterator[Monitor]:
    """Serve the probes and metrics while the block lasts, if a port is set."""
    monitor = Monitor(shutdown)
    if settings.port is None:
        yield monitor
        return
    from thumbtrio.telemetry.metrics import Metrics
    from thumbtrio.telemetry.probes import serve_probes

    monitor.observer = metrics = Metrics(monitor)
    async with serve_probes(monitor, metrics, settings.port):
        yield monitor
