"""Finds and opens the broker that a command works on."""

import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import attrs
import trio

from thumbtrio.brokers.amqp import DEFAULT_NAMESPACE, amqp_url, namespace_name
from thumbtrio.brokers.notification import NotificationSettings
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import join_sqlite_broker
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.client.client import Client
from thumbtrio.client.quirks import WIDE_WINDOW
from thumbtrio.client.remote import ConnectSettings, open_remote
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.core.settings import boolean, setting
from thumbtrio.mirror.databases import QUEUE_FILE
from thumbtrio.mirror.locations import state_of
from thumbtrio.mirror.schemes import find_location
from thumbtrio.rpc.endpoints import Endpoint, endpoint
from thumbtrio.runtime.bridge import open_bridge
from thumbtrio.runtime.tasks import until


@attrs.frozen
class _RabbitMQ:
    url: str = attrs.field(repr=False)


Address = Endpoint | _RabbitMQ | Path


def _address(text: str) -> Address:
    if text.startswith(("amqp://", "amqps://")):
        return _RabbitMQ(amqp_url(text))
    if re.match(r"(?!s3://)\w+://|[^/]*:\d+$", text):
        return endpoint(text)
    return _queue_file(text)


def _queue_file(location: str) -> Path:
    path = Path(os.path.expanduser(location))
    outs = (f"{location.rstrip('/')}/.thumbs", location) if location else ()
    states = [state_of(find_location("out", out)).path for out in outs]
    for file in (*(state / QUEUE_FILE for state in (*states, path)), path):
        if location and os.path.isfile(file):
            return file
    shown = location.rpartition("@")[2]  # A mistyped URL may hold a password.
    raise ValueError(
        f"{shown!r} is not HOST:PORT, a URL, a broker's file, or a folder or bucket of a `watch`"
    )


@attrs.frozen(kw_only=True)
class TargetSettings:
    broker: Address | None = setting(
        _address,
        "Which broker: HOST:PORT or https://HOST:PORT of the Notification API, an amqp:// URL, a "
        "broker's file, or the SOURCE, --out or --state of a `watch`.",
        flag="--broker",
    )
    usual_broker: Address | None = setting(
        _address, "The same, if --broker is not given.", variable="THUMBTRIO_BROKER", secret=True
    )
    namespace: str | None = setting(
        namespace_name, "Which fleet's queues in RabbitMQ; its log says.", flag="--namespace"
    )
    json: bool = setting(boolean, "Print the result as JSON.", default="false", flag="--json")
    remote: ConnectSettings

    def __attrs_post_init__(self) -> None:
        has_endpoint = self.remote.notifications != NotificationSettings()
        if not self.broker and bool(self.usual_broker) == has_endpoint:
            raise UsageError(
                "say which broker: give --broker, or set either THUMBTRIO_BROKER or "
                "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT and NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT"
            )
        if self.namespace and not isinstance(self.address, _RabbitMQ):
            raise UsageError("--namespace is only for an amqp:// broker")

    @property
    def address(self) -> Address | None:
        return self.broker or self.usual_broker


class Target(NamedTuple):
    client: Client
    name: str  # With no secret in it.


def operate(
    settings: TargetSettings, work: Callable[[Target], Awaitable[None]], *, endless: bool = False
) -> None:
    """Do `work` on the broker. A signal cancels it, which is a failure unless it is `endless`."""

    async def main(shutdown: trio.Event) -> None:
        async with until(shutdown), _open_target(settings) as target:
            await work(target)
        if shutdown.is_set() and not endless:
            raise ServiceError(Code.CANCELLED, "interrupted; what was done by then stays done")

    log_to_terminal(logging.WARNING)
    run_until_signalled(main)


@asynccontextmanager
async def _open_target(settings: TargetSettings) -> AsyncIterator[Target]:
    address, remote = settings.address, settings.remote
    if isinstance(address, Path):
        async with join_sqlite_broker(address, QueuePolicy(prefetch=WIDE_WINDOW)) as broker:
            yield Target(Client(broker), str(address))
    elif isinstance(address, _RabbitMQ):
        from thumbtrio.brokers.rabbitmq import open_rabbitmq  # Slow to import.

        namespace = settings.namespace or DEFAULT_NAMESPACE
        name = f"{urlsplit(address.url).netloc.rpartition('@')[2]}, namespace {namespace}"
        async with open_bridge() as bridge, open_rabbitmq(bridge, address.url, namespace) as broker:
            yield Target(Client(broker), name)
    else:
        where = remote.notifications
        if address:
            where = NotificationSettings(consumer_endpoint=address, publisher_endpoint=address)
        async with open_remote(attrs.evolve(remote, notifications=where)) as client:
            yield Target(client, str(where.consumer_endpoint or where.publisher_endpoint))
