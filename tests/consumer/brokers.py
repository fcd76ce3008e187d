"""Each real broker, empty, with its usual prefetch."""

import uuid
from contextlib import asynccontextmanager

import thumbtrio
from tests.broker.command import BrokerProcess
from tests.peers.notification import NotificationPeer
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.rabbitmq import open_rabbitmq
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.runtime.bridge import open_bridge

# How many bad deliveries a good one must get past, and in how many seconds.
PROMISED = {"sqlite": (1000, 5), "rabbitmq": (1000, 5), "grpc": (100, 30), "stand-in": (100, 30)}
_POLICY = QueuePolicy(prefetch=64)


@asynccontextmanager
async def open_broker(kind, folder, rabbitmq=None):
    if kind == "sqlite":
        async with open_sqlite_broker(folder / "queue.db", _POLICY, sync_to_disk=False) as broker:
            yield broker
    elif kind == "rabbitmq":
        async with (
            open_bridge() as bridge,
            open_rabbitmq(bridge, rabbitmq.url, uuid.uuid4().hex, _POLICY) as broker,
        ):
            yield broker
    else:
        with (
            BrokerProcess(folder / "broker.db") if kind == "grpc" else NotificationPeer() as server
        ):
            address = server.address if kind == "grpc" else server.endpoint
            async with thumbtrio.connect(address) as client:
                yield client.broker
