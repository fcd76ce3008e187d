"""Connections to the Omniverse services. Each is made at its first call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs

from thumbtrio.auth.identity import open_credentials
from thumbtrio.brokers.notification import (
    NotificationBroker,
    NotificationSettings,
    open_notification_broker,
)
from thumbtrio.omniverse.settings import PeerSettings
from thumbtrio.pipeline.announcer import Announce
from thumbtrio.pipeline.caller import Caller
from thumbtrio.pipeline.observer import UNOBSERVED, Observer
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records.metadata import MetadataAssociations
from thumbtrio.rpc.channel import Channels, open_channels
from thumbtrio.runtime.bridge import open_bridge
from thumbtrio.storage.omniverse import OmniverseStorage, open_omniverse_storage
from thumbtrio.telemetry.settings import TelemetrySettings
from thumbtrio.telemetry.traces import Telemetry


@attrs.frozen
class Peers:
    channels: Channels
    broker: NotificationBroker
    storage: OmniverseStorage
    metadata: MetadataAssociations

    def stores(self, announce: Announce | None = None) -> Stores:
        return Caller.over(self.storage, self.metadata, announce).stores

    def caller(self, token: str, announce: Announce) -> Caller:
        return Caller.over(self.storage.as_caller(token), self.metadata.as_caller(token), announce)


@asynccontextmanager
async def open_peers(
    settings: PeerSettings, notifications: NotificationSettings, observer: Observer = UNOBSERVED
) -> AsyncIterator[Peers]:
    async with (
        open_bridge() as bridge,
        open_credentials(settings.identity, settings.channels.tls_context()) as credentials,
        open_channels(bridge, settings.channels, credentials, observer.trace_context) as channels,
        open_notification_broker(channels, notifications) as broker,
        open_omniverse_storage(channels, settings.storage) as storage,
    ):
        metadata = MetadataAssociations.over(channels, settings.storage)
        yield Peers(channels, broker, storage, metadata)


@asynccontextmanager
async def open_collectors(
    peers: Peers, telemetry: Telemetry, settings: TelemetrySettings, service: str
) -> AsyncIterator[None]:
    """Export to the OpenTelemetry collectors, if there are any. They never see our token."""
    if not (settings.trace_collector or settings.metric_collector):
        yield
        return
    from thumbtrio.telemetry.otlp import exporting  # The SDK is slow to import.

    async with (
        open_channels(peers.channels.bridge, peers.channels.settings) as anonymous,
        exporting(telemetry, settings, service, anonymous),
    ):
        yield
