"""The reference's environment, for each of its two roles."""

from typing import Any

import attrs

from thumbtrio.api.listening import ListenAddress, listen_address
from thumbtrio.auth.identity import IdentitySettings
from thumbtrio.auth.settings import TokenSettings
from thumbtrio.brokers.notification import NotificationSettings
from thumbtrio.consumer import ConsumerRole, ConsumeSettings
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import Setting, boolean, comma_list, duration, integer, setting, sizes
from thumbtrio.core.specification import API_FORMATS, Crop, Format, Specification, Transform
from thumbtrio.core.variant import Variant
from thumbtrio.omniverse.ports import RestPort, WorkerPort
from thumbtrio.pipeline.eligibility import ALL_EXTENSIONS, REFERENCE_EXTENSIONS, Eligibility
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.rendering.protocol import Limits
from thumbtrio.rpc.endpoints import ChannelSettings, Endpoint, endpoint
from thumbtrio.storage.omniverse import StorageSettings
from thumbtrio.telemetry.settings import TelemetrySettings

_MAX_SIZES = 10


def _restated(settings_class: type, name: str, **changes: Any) -> Any:
    """Another class's setting, for a role in which it is required or has another default."""
    original = attrs.fields_dict(settings_class)[name].metadata[Setting]
    return setting(original.parse, original.meaning, variable=original.variable, **changes)


def _api_format(text: str) -> Format:
    if text.upper() not in API_FORMATS:
        raise ValueError(f"{text!r} is not among the Thumbnail API's formats: png, jpeg, gif, webp")
    return Format(text)


def _distinct_sizes(text: str) -> tuple[tuple[int, int], ...]:
    boxes = sizes(text)
    if len(boxes) > _MAX_SIZES or len(set(boxes)) < len(boxes):
        raise ValueError(f"expected at most {_MAX_SIZES} sizes, all different, not {text!r}")
    return boxes


def _extensions(text: str) -> frozenset[str]:
    extensions = frozenset(entry.lower().lstrip("*.") for entry in comma_list(text))
    if unknown := extensions - ALL_EXTENSIONS:
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(sorted(ALL_EXTENSIONS))}")
    return extensions


def _prefixes(text: str) -> tuple[str, ...]:
    """A prefix that no address starts with would get a queue of its own, and no event ever."""
    for prefix in (prefixes := comma_list(text)):
        if prefix.startswith(("'", '"', "[")) or prefix.count("://") > 1:
            raise ValueError(f"expected URLs with only commas between them, not {prefix!r}")
    return prefixes


def _host_and_port(text: str) -> ListenAddress:
    if ":" not in text.lstrip(":"):  # It would mean loopback, which no other container reaches.
        raise ValueError(f"expected IP:PORT, such as 0.0.0.0:50051, not {text!r}")
    return listen_address(text)


@attrs.frozen(kw_only=True)
class ThumbnailSettings:
    """Which files get which thumbnails, and where."""

    template: PathTemplate = setting(
        PathTemplate.parse,
        "Where each thumbnail goes.",
        variable="THUMBNAIL_PATH_TEMPLATE",
        required=True,
    )
    sizes: tuple[tuple[int, int], ...] = setting(
        _distinct_sizes,
        "The sizes to make, such as 256x256,512x512.",
        variable="THUMBNAIL_SIZES",
        required=True,
    )
    format: Format = setting(
        _api_format, "PNG, JPEG, GIF or WEBP.", variable="THUMBNAIL_ENCODING_FORMAT", required=True
    )
    transform: Transform = setting(
        Transform,
        "How a picture is fitted to a size, such as FIT.",
        variable="THUMBNAIL_TRANSFORM_TYPE",
        required=True,
    )
    crop: Crop = setting(
        Crop,
        "What a crop keeps, such as SMART.",
        variable="THUMBNAIL_CROP_STRATEGY",
        required=True,
    )
    quality: int = setting(
        integer(1, 100), "Quality of JPEG and WebP.", variable="THUMBNAIL_QUALITY", required=True
    )
    preserve_aspect_ratio: bool = setting(
        boolean,
        "Whether FIT and CROP keep a picture's proportions.",
        variable="THUMBNAIL_PRESERVE_ASPECT_RATIO",
        required=True,
    )
    extensions: frozenset[str] = setting(
        _extensions,
        "The files that get thumbnails unasked. Any beyond the default need thumbtrio's worker.",
        default=",".join(sorted(REFERENCE_EXTENSIONS)),
        variable="THUMBNAIL_SOURCE_EXTENSIONS",
    )
    generated_principal: str | None = setting(
        str,
        "Skip the files whose events name this principal.",
        variable="GENERATED_THUMBNAIL_PRINCIPAL_IDENTITY",
    )

    @property
    def layout(self) -> Layout:
        how = self.format, self.transform, self.crop, self.quality, self.preserve_aspect_ratio
        return Layout(self.template, [Variant(Specification(w, h, *how)) for w, h in self.sizes])

    @property
    def eligibility(self) -> Eligibility:
        return Eligibility(self.template, self.extensions, self.generated_principal)


@attrs.frozen(kw_only=True)
class PeerSettings:
    channels: ChannelSettings
    identity: IdentitySettings
    storage: StorageSettings


@attrs.frozen(kw_only=True)
class _StorageEvents:
    role: ConsumerRole
    notifications: NotificationSettings
    prefixes: tuple[str, ...] | None = setting(
        _prefixes,
        "The storage folders to cover, each ending in a slash.",
        variable="NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES",
    )

    def __attrs_post_init__(self) -> None:
        needed = {
            "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT": self.notifications.consumer_endpoint,
            "NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES": self.prefixes,
        }
        missing = [name for name, value in needed.items() if not value]
        if missing and self.role.consumes:
            unless = "unless DISABLE_EVENT_CONSUMPTION is true"
            raise UsageError(*(f"{name} is required, {unless}" for name in missing))


@attrs.frozen(kw_only=True)
class ServeSettings:
    rest: RestPort
    grpc: ListenAddress = setting(
        _host_and_port, "Where gRPC listens.", default="0.0.0.0:50051", variable="GRPC_PORT"
    )
    cors: bool = setting(
        boolean, "Let web pages call the REST API.", default="false", variable="ENABLE_CORS"
    )
    cors_origins: tuple[str, ...] | None = setting(
        lambda text: tuple(origin.rstrip("/") for origin in text.replace(",", " ").split()),
        "The origins of those pages.",
        variable="CORS_ALLOWED_ORIGINS",
    )
    development_mode: bool = setting(
        boolean,
        "Has no effect: every answer comes from storage.",
        default="false",
        variable="DEVELOPMENT_MODE",
    )
    thumbnails: ThumbnailSettings
    events: _StorageEvents
    peers: PeerSettings
    tokens: TokenSettings
    consume: ConsumeSettings
    telemetry: TelemetrySettings


@attrs.frozen(kw_only=True)
class _WorkerLimits(Limits):
    source_bytes: int = _restated(Limits, "source_bytes", default="64MiB")
    pixels: int = _restated(Limits, "pixels", default="64000000")


@attrs.frozen(kw_only=True)
class _WorkerStorage(StorageSettings):
    endpoint: Endpoint = _restated(StorageSettings, "endpoint", required=True)


@attrs.frozen(kw_only=True)
class _WorkerPeers(PeerSettings):
    storage: _WorkerStorage


@attrs.frozen(kw_only=True)
class WorkerSettings:
    health: WorkerPort
    thumbnail_api: Endpoint = setting(
        endpoint,
        "The orchestrator's gRPC endpoint.",
        variable="THUMBNAIL_SERVICE_GRPC_ENDPOINT",
        required=True,
    )
    consumer_endpoint: Endpoint = _restated(
        NotificationSettings, "consumer_endpoint", required=True
    )
    prefixes: tuple[str, ...] = _restated(_StorageEvents, "prefixes", required=True)
    template: PathTemplate | None = _restated(ThumbnailSettings, "template")
    conversions: int = setting(
        integer(1),
        "Render processes. Transfers go on beside them.",
        default="2",
        variable="MAX_CONCURRENT_CONVERSIONS",
    )
    _nack_delay: float | None = setting(
        duration("ms", minimum=5),
        "The worker's name for NACK_REDELIVERY_DELAY_SECS; it wins if both are set.",
        variable="REDELIVERY_RECYCLE_INTERVAL",
    )
    _drain_timeout: float | None = setting(
        duration("ms", minimum=0),
        "The worker's name for TASK_CLEANUP_TIMEOUT_SECS; it wins if both are set.",
        variable="SHUTDOWN_DRAIN_TIMEOUT",
    )
    _limits: _WorkerLimits
    peers: _WorkerPeers
    _consume: ConsumeSettings
    telemetry: TelemetrySettings

    @property
    def limits(self) -> Limits:
        """A plain `Limits`, which a render process can unpickle without importing the service."""
        return Limits(**attrs.asdict(self._limits))

    @property
    def consume(self) -> ConsumeSettings:
        own = {"nack_delay": self._nack_delay, "cleanup_timeout": self._drain_timeout}
        given: dict[str, Any] = {name: value for name, value in own.items() if value is not None}
        return attrs.evolve(self._consume, **given)


@attrs.frozen(kw_only=True)
class _BackfillNotifications(NotificationSettings):
    publisher_endpoint: Endpoint = _restated(
        NotificationSettings, "publisher_endpoint", required=True
    )


@attrs.frozen(kw_only=True)
class BackfillSettings:
    window: int = setting(
        integer(1), "Most files waiting for a worker at once.", default="1000", flag="--window"
    )
    patience: float = setting(
        duration(),
        "How long to wait for a file once the workers are past it, or idle.",
        default="2m",
        flag="--patience",
    )
    dry_run: bool = setting(
        boolean, "Count what needs doing, and change nothing.", default="false", flag="--dry-run"
    )
    json: bool = setting(boolean, "Print the result as JSON.", default="false", flag="--json")
    prefixes: tuple[str, ...] = _restated(_StorageEvents, "prefixes", required=True)
    thumbnails: ThumbnailSettings
    notifications: _BackfillNotifications
    peers: PeerSettings
