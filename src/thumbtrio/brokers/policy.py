"""The bounds that a broker puts on its queues."""

from typing import TypeVar

import attrs

from thumbtrio.core.settings import Parser, duration, integer, setting

T = TypeVar("T")


def _or_off(bound: Parser[T]) -> Parser[T | None]:
    return Parser(
        lambda text: None if text.lower() == "off" else bound(text),
        lambda value: None if value is None else bound.check(value),
    )


@attrs.frozen(kw_only=True)
class QueuePolicy:
    """Durations are in seconds. None, typed as `off`, lifts a bound."""

    prefetch: int = setting(
        integer(1, 65535),
        "Unsettled deliveries that one consumer may hold.",
        default="20",
        flag="--prefetch",
    )
    delivery_limit: int | None = setting(
        _or_off(integer()),
        "Redeliveries before a message is dead-lettered: N allows N+1 deliveries.",
        default="10",
        flag="--delivery-limit",
    )
    message_ttl: float | None = setting(
        _or_off(duration()),
        "How long a message may wait before it is dead-lettered.",
        default="24h",
        flag="--message-ttl",
    )
    max_length: int | None = setting(
        _or_off(integer(1)),
        "Waiting messages in one queue; past this, the oldest are dead-lettered.",
        default="100000",
        flag="--max-length",
    )
    idle_expiry: float | None = setting(
        _or_off(duration()),
        "How long a durable queue lasts with no consumer.",
        default="24h",
        flag="--idle-expiry",
    )
    ack_timeout: float | None = setting(
        _or_off(duration()),
        "How long a delivery may stay unsettled before its stream is ended.",
        default="30m",
        flag="--ack-timeout",
    )
    non_durable_grace: float | None = setting(
        _or_off(duration()),
        "How long a non-durable queue lasts with no consumer.",
        default="20s",
        flag="--non-durable-grace",
    )
    dead_letter_ttl: float | None = setting(
        _or_off(duration()),
        "How long a dead letter is kept.",
        default="14d",
        flag="--dead-letter-ttl",
    )
    dead_letter_max_length: int | None = setting(
        _or_off(integer(1)),
        "Dead letters kept; past this, the oldest are dropped.",
        default="1000000",
        flag="--dead-letter-max-length",
    )

    def unbounded(self) -> "QueuePolicy":
        """The same prefetch, with every other bound lifted."""
        lifted = dict.fromkeys(attrs.fields_dict(QueuePolicy).keys() - {"prefetch"})
        return attrs.evolve(self, **lifted)  # type: ignore[arg-type]


DEFAULT_POLICY = QueuePolicy()
