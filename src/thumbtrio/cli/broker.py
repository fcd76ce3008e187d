"""`thumbtrio broker`: the Notification API, over a SQLite file or RabbitMQ."""

import logging
import resource
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

import attrs
import click
import trio

from thumbtrio.api.notification import ServerSettings, serve_broker
from thumbtrio.brokers import Broker
from thumbtrio.brokers.amqp import DEFAULT_NAMESPACE, amqp_url, namespace_name
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.core.errors import UsageError
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.core.settings import setting
from thumbtrio.runtime.bridge import Bridge, open_bridge

log = logging.getLogger(__name__)


def _store(text: str) -> Path | str:
    return amqp_url(text) if "://" in text else Path(text).expanduser()


@attrs.frozen(kw_only=True)
class BrokerSettings:
    store: Path | str = setting(
        _store,
        "A SQLite file, which is created if need be, or a RabbitMQ server's amqp:// URL.",
        default="thumbtrio-broker.db",
        variable="THUMBTRIO_STORE",
        flag="--store",
        secret=True,
    )
    namespace: str | None = setting(
        namespace_name, "Which fleet's queues to serve from RabbitMQ.", flag="--namespace"
    )
    server: ServerSettings
    policy: QueuePolicy


@click.command()
@with_settings(BrokerSettings)
def broker(settings: BrokerSettings) -> None:
    """Serve the Notification API over gRPC, REST and SSE, until SIGTERM or SIGINT.

    Give `off` to lift a bound on the queues.
    """
    log_to_terminal(logging.INFO)
    with suppress(ValueError):  # Each SSE stream is an open file.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run_until_signalled(partial(_serve, settings))


async def _serve(settings: BrokerSettings, shutdown: trio.Event) -> None:
    async with (
        open_bridge() as bridge,
        _open_store(settings, bridge) as store,
        serve_broker(store, bridge, settings.server) as served,
    ):
        log.info("[READY] gRPC on %s, REST on %s", served.grpc, served.http)
        await shutdown.wait()


def _open_store(settings: BrokerSettings, bridge: Bridge) -> AbstractAsyncContextManager[Broker]:
    if isinstance(settings.store, str):
        from thumbtrio.brokers.rabbitmq import open_rabbitmq  # Slow to import.

        namespace = settings.namespace or DEFAULT_NAMESPACE
        return open_rabbitmq(bridge, settings.store, namespace=namespace, policy=settings.policy)
    if settings.store.is_dir():
        raise UsageError(f"--store: {settings.store} is a folder; name a file in it")
    with suppress(OSError):  # Opening the file will tell what is wrong.
        settings.store.parent.mkdir(parents=True, exist_ok=True)
    return open_sqlite_broker(settings.store, settings.policy)
