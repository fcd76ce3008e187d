"""Where a gRPC service is, and how to reach it."""

import ssl
from urllib.parse import urlsplit

import attrs

from thumbtrio.core.redaction import without_queries
from thumbtrio.core.settings import duration, setting

_DEFAULT_PORTS = {"http": 80, "https": 443}


@attrs.frozen
class Endpoint:
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@attrs.frozen
class Keepalive:
    """Seconds between HTTP/2 pings, to answer one, and of silence before TCP's own probes."""

    interval: float
    timeout: float
    tcp_idle: float = 300


def endpoint(text: str) -> Endpoint:
    """`host:port`, `http://host:port`, or `https://host:port` for TLS."""
    if "@" in text:
        raise ValueError("an endpoint cannot hold a user name or a password")
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host = (url.hostname or "").encode("idna").decode()
        port = _DEFAULT_PORTS.get(url.scheme) if url.port is None else url.port
        bare = not (url.path.strip("/") or url.query or url.fragment or " " in host)
        if host and port and bare and url.scheme in ("", *_DEFAULT_PORTS):
            return Endpoint(host, port, url.scheme == "https")
    except ValueError:
        pass
    shown = without_queries(text)
    raise ValueError(f"expected host:port, http://host:port or https://host:port, not {shown!r}")


def ca_file(path: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ValueError(f"cannot load certificates from {path!r}: {error.strerror}") from None
    return path


@attrs.frozen(kw_only=True)
class ChannelSettings:
    """What all outbound connections share."""

    request_timeout: float = setting(
        duration("ms"),
        "How long one publish, read, write or call to the Thumbnail API may take.",
        default="30s",
        variable="OUTBOUND_REQUEST_TIMEOUT",
    )
    connect_timeout: float = setting(
        duration("ms"),
        "How long to wait for a connection to any gRPC service.",
        default="10s",
        variable="STORAGE_GRPC_CONNECT_TIMEOUT",
    )
    keepalive: float = setting(
        duration("ms"),
        "How often to ping a gRPC service during a call. Most servers refuse more frequent pings.",
        default="300s",
        variable="GRPC_KEEPALIVE_INTERVAL",
    )
    keepalive_timeout: float = setting(
        duration("ms"),
        "How long a gRPC service may take to answer a ping.",
        default="20s",
        variable="GRPC_KEEPALIVE_TIMEOUT",
    )
    ca_file: str | None = setting(
        ca_file,
        "A PEM file of certificate authorities to trust, besides the system's.",
        variable="TLS_CA_FILE",
    )

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        return context
