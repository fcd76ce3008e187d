"""How to reach the Storage API, for its objects and its metadata alike."""

import attrs

from thumbtrio.core.settings import duration, integer, setting
from thumbtrio.rpc.channel import Channel, Channels
from thumbtrio.rpc.endpoints import Endpoint, Keepalive, endpoint

# Convergence rests on fresh answers, and the service caches even NOT_FOUND for minutes.
_NO_CACHE = (("cache-control", "no-cache, no-store"),)


@attrs.frozen(kw_only=True)
class StorageSettings:
    endpoint: Endpoint = setting(
        endpoint, "The Storage API.", default="localhost:50001", variable="STORAGE_GRPC_ENDPOINT"
    )
    request_timeout: float = setting(
        duration("ms"),
        "How long a Stat, a Delete, a metadata call or a page of a listing may take.",
        default="30s",
        variable="STORAGE_GRPC_REQUEST_TIMEOUT",
    )
    keepalive: float = setting(
        duration("ms"),
        "How often to ping storage during a metadata call.",
        default="30s",
        variable="STORAGE_GRPC_HTTP2_KEEPALIVE_INTERVAL",
    )
    keepalive_timeout: float = setting(
        duration("ms"),
        "How long storage may take to answer that ping.",
        default="10s",
        variable="STORAGE_GRPC_KEEPALIVE_TIMEOUT",
    )
    tcp_keepalive: float = setting(
        duration("ms"),
        "How long the metadata connection may be idle before TCP probes it.",
        default="60s",
        variable="STORAGE_GRPC_TCP_KEEPALIVE",
    )
    metadata_attempts: int = setting(
        integer(1),
        "How many attempts a metadata call gets in all.",
        default="3",
        variable="STORAGE_METADATA_MAX_RETRIES",
    )
    metadata_first_delay: float = setting(
        duration("ms"),
        "The wait before the second attempt. It doubles after each.",
        default="200ms",
        variable="STORAGE_METADATA_INITIAL_DELAY",
    )
    metadata_max_delay: float = setting(
        duration("ms"),
        "The longest wait between attempts.",
        default="2s",
        variable="STORAGE_METADATA_MAX_DELAY",
    )

    def object_channel(self, channels: Channels) -> Channel:
        return channels.to(self.endpoint).using(timeout=self.request_timeout, headers=_NO_CACHE)

    def metadata_channel(self, channels: Channels) -> Channel:
        keepalive = Keepalive(self.keepalive, self.keepalive_timeout, self.tcp_keepalive)
        channel = channels.to(self.endpoint, keepalive)
        return channel.using(timeout=self.request_timeout, headers=_NO_CACHE)
