"""How the Notification API is served."""

import attrs

from thumbtrio.api.listening import ListenAddress, TlsSettings, is_loopback, listen_address
from thumbtrio.auth.settings import TokenSettings
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import boolean, comma_list, duration, integer, setting


@attrs.frozen(kw_only=True)
class ServerSettings:
    grpc: ListenAddress = setting(
        listen_address, "Where to serve gRPC.", default="127.0.0.1:50051", flag="--grpc"
    )
    http: ListenAddress = setting(
        listen_address, "Where to serve REST and SSE.", default="127.0.0.1:8000", flag="--http"
    )
    max_streams: int = setting(
        integer(1), "Streams that may be open at once.", default="4096", flag="--max-streams"
    )
    auto_ack_delay: float = setting(
        duration(),
        "How long after sending an event the server acknowledges it, on streams with no acks.",
        default="1s",
        flag="--auto-ack-delay",
    )
    auto_ack_window: int = setting(
        integer(1, 65535),
        "Events that such a stream may have awaiting that acknowledgement.",
        default="500",
        flag="--auto-ack-window",
    )
    allowed_origins: tuple[str, ...] = setting(
        comma_list,
        "Web origins whose pages may call the REST API.",
        variable="CORS_ALLOW_ORIGINS",
        repeated=True,
    )
    permissions_enabled: bool = setting(
        boolean,
        "Whether an OpenID Connect token must list the permission for each operation.",
        default="true",
        variable="PERMISSIONS_ENABLED",
    )
    tokens: TokenSettings = attrs.Factory(TokenSettings)
    tls: TlsSettings = attrs.Factory(TlsSettings)

    def __attrs_post_init__(self) -> None:
        exposed = [address for address in (self.grpc, self.http) if not is_loopback(address.host)]
        if exposed and not self.tokens.verifies:
            raise UsageError(
                f"anyone who can reach {exposed[0]} could read and delete queues: listen on "
                "127.0.0.1, or set OPENID_CONFIGURATION_URI or STATIC_BEARER_TOKEN"
            )
