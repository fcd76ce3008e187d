"""Settings of the consume session. Durations are in seconds."""

import attrs

from thumbtrio.core.settings import boolean, duration, integer, setting


@attrs.frozen(kw_only=True)
class ConsumeSettings:
    max_concurrent: int = setting(
        integer(1),
        "Deliveries handled at once.",
        default="100",
        variable="EVENT_PROCESSING_MAX_CONCURRENT",
    )
    nack_delay: float = setting(
        duration(zero_in_python=True),
        "How long a failed delivery is held before it is nacked.",
        default="60s",
        variable="NACK_REDELIVERY_DELAY_SECS",
    )
    max_held_nacks: int = setting(
        integer(1),
        "Nacks held at once; further ones are sent straight away.",
        default="10",
        variable="NACK_DEFERRAL_CONCURRENCY_LIMIT",
    )
    early_redelivery_limit: int = setting(
        integer(1),
        "Early redeliveries in a row, of one key, that recycle the session.",
        default="5",
        variable="NACK_EARLY_REDELIVERY_LIMIT",
    )
    stream_timeout: float = setting(
        duration(),
        "Longest attempt to create the queue or to connect to it.",
        default="90s",
        variable="STREAM_TIMEOUT_SECS",
    )
    provisioning_retries: int = setting(
        integer(0),
        "Further attempts to create the queue while the broker is unreachable.",
        default="4",
        variable="NOTIFICATIONS_PROVISIONING_MAX_RETRIES",
    )
    base_backoff: float = setting(
        duration(),
        "First wait before reconnecting.",
        default="5s",
        variable="RECONNECT_BASE_BACKOFF_SECONDS",
    )
    backoff_doublings: int = setting(
        integer(0, 16),
        "How many times that wait doubles.",
        default="4",
        variable="RECONNECT_BACKOFF_EXPONENT_CAP",
    )
    max_backoff: float = setting(
        duration(),
        "Longest wait before reconnecting.",
        default="60s",
        variable="MAX_RECONNECT_BACKOFF_SECONDS",
    )
    health_warning_interval: int = setting(
        integer(1),
        "Failed connections between two summary warnings.",
        default="10",
        variable="HEALTH_WARNING_INTERVAL",
    )
    cleanup_timeout: float = setting(
        duration(zero_in_python=True),
        "How long running handlers get to finish at shutdown.",
        default="30s",
        variable="TASK_CLEANUP_TIMEOUT_SECS",
    )


def _role(text: str) -> str:
    if text.upper() not in ("HTTP", "GRPC", "NONE"):
        raise ValueError(f"expected HTTP, GRPC or NONE, not {text!r}")
    return text.upper()


@attrs.frozen(kw_only=True)
class ConsumerRole:
    """Whether this process consumes at all."""

    disabled: bool = setting(
        boolean,
        "Consume no events, whatever the role.",
        default="false",
        variable="DISABLE_EVENT_CONSUMPTION",
    )
    role: str = setting(
        _role,
        "HTTP and GRPC both consume events; NONE does not.",
        default="HTTP",
        variable="EVENT_CONSUMER_SERVER",
    )

    @property
    def consumes(self) -> bool:
        return not self.disabled and self.role != "NONE"
