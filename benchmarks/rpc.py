"""What the Omniverse adapters cost in CPU, against grpcio peers in another process.

python -m benchmarks.rpc
"""

import os
import time
from contextlib import contextmanager

import trio

from tests.peers.process import PeerProcess
from thumbtrio.addresses import Resource
from thumbtrio.associations.metadata import MetadataAssociations
from thumbtrio.associations.records import Association
from thumbtrio.brokers.notification import NotificationSettings, open_notification_broker
from thumbtrio.credentials import FixedToken
from thumbtrio.events import GENERATE, STORAGE_CREATED, Event, storage_created
from thumbtrio.filters import FilterGroup
from thumbtrio.rpc.bridge import open_bridge
from thumbtrio.rpc.channel import open_channels
from thumbtrio.rpc.endpoints import ChannelSettings, endpoint
from thumbtrio.specification import Specification
from thumbtrio.storage.omniverse import StorageSettings, open_omniverse_storage

ROOT = "https://bucket.s3.us-east-1.amazonaws.com/photographs/"
SPECIFICATION = Specification(256, 256)
EVENTS, CALLS = 4000, 400


@contextmanager
def timed(what, count, target_ms=None):
    start = time.process_time()
    yield
    target = f"  (target: at most {target_ms})" if target_ms else ""
    print(f"{(time.process_time() - start) / count * 1000:6.2f} CPU ms  {what}{target}")


async def relay_events(broker):
    async def handle(delivery):
        job = {"source": delivery.events[0].message, "specification": SPECIFICATION.to_message()}
        await broker.publish([Event(GENERATE, job | {"destination": ROOT}, ROOT)] * 2)
        await stream.settle([delivery.tag])

    await broker.ensure_queue("q", [FilterGroup.below(STORAGE_CREATED, ROOT)])
    await broker.publish([storage_created(f"{ROOT}{n}.jpg", f"{ROOT}?{n}") for n in range(EVENTS)])
    async with broker.consume("q") as stream:
        with timed("receive an event, publish two and acknowledge", EVENTS, 0.6):
            async with trio.open_nursery() as handlers:
                for _ in range(EVENTS):
                    handlers.start_soon(handle, await stream.receive())


async def call_storage(storage, associations):
    source = await storage.write(ROOT + "a.jpg", os.urandom(3_000_000), "image/jpeg")
    entry = Association.generated(source, Resource(ROOT + "a.webp", "1"), SPECIFICATION)
    thumbnail = os.urandom(30_000)
    calls = [
        ("stat", 0.65, lambda: storage.stat(source.address)),
        ("add an association (two calls)", 1.3, lambda: associations.add(entry)),
        ("find associations", 0.65, lambda: associations.find(source.address)),
        ("write 30 kB", None, lambda: storage.write(ROOT + "a.webp", thumbnail, "image/webp")),
        ("read 3 MB", None, lambda: storage.read(source, source.size)),
    ]
    for what, target_ms, call in calls:
        with timed(what, CALLS, target_ms):
            for _ in range(CALLS):
                await call()


async def main(peers):
    events, objects = (
        endpoint(peers.get(f"{name}.endpoint")) for name in ("notification", "storage")
    )
    notification = NotificationSettings(consumer_endpoint=events, publisher_endpoint=events)
    settings = StorageSettings(endpoint=objects)
    async with (
        open_bridge() as bridge,
        open_channels(bridge, ChannelSettings(), FixedToken(peers.oidc.issue())) as channels,
        open_notification_broker(channels, notification) as broker,
        open_omniverse_storage(channels, settings) as storage,
    ):
        await relay_events(broker)
        await call_storage(storage, MetadataAssociations.over(channels, settings))


if __name__ == "__main__":
    with PeerProcess(secured=True) as peers:
        trio.run(main, peers)
