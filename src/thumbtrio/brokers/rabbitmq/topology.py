"""The names and arguments of what a namespace keeps in RabbitMQ. No I/O.

    events (direct) --one key per binding--> queue exchange (fanout) --> queue --> dead letters

A message is sent with the key of every binding that could match it, and RabbitMQ puts it in a
queue once however many do. Unlike topic patterns, that is exact at any depth.

Filters are bound to the queue's own exchange before the queue is declared. AMQP cannot list
bindings, and this order ensures that a queue that exists has all of them, even after a crash.
"""

from typing import Any
from urllib.parse import quote, unquote

import attrs
from xxhash import xxh3_128_hexdigest

from thumbtrio.brokers.amqp import namespace_name
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.filters import Binding, fitting


@attrs.frozen
class Topology:
    namespace: str = attrs.field(converter=namespace_name)
    policy: QueuePolicy

    @property
    def events(self) -> str:
        return self._name("events")

    @property
    def backlog_polls(self) -> str:
        return self._name("roll-call")

    @property
    def dead_letters(self) -> str:
        return self._name("dead-letters")

    def queue_exchange(self, queue_id: str) -> str:
        return self._name(f"inlet.{_digest(queue_id)}")

    def queue(self, queue_id: str) -> str:
        # AMQP allows neither % nor ~ in a name.
        escaped = quote(queue_id, safe=":/@+,").replace("~", "%7E").replace("%", "#")
        if len(name := self._name(f"q.{escaped}")) > 255:
            raise ServiceError(Code.INVALID_ARGUMENT, "the queue id is too long for RabbitMQ")
        return name

    def queue_id(self, queue: str) -> str:
        return unquote(queue.removeprefix(self._name("q.")).replace("#", "%"))

    def queue_arguments(self, *, durable: bool) -> dict[str, Any]:
        policy = self.policy
        bounds = {
            "x-message-ttl": _milliseconds(policy.message_ttl),
            "x-max-length": policy.max_length,
            "x-expires": _milliseconds(policy.idle_expiry if durable else policy.non_durable_grace),
        }
        if not durable:
            # Cheap to make and drop. Declared durable all the same, as RabbitMQ 4.3 demands.
            return _given({"x-queue-type": "classic", **bounds})
        durable_only = {
            "x-consumer-timeout": _milliseconds(policy.ack_timeout),
            "x-dead-letter-exchange": self.dead_letters,
            # A dead letter does not say how often it was delivered, so its routing key does.
            "x-dead-letter-routing-key": str((policy.delivery_limit or 0) + 1),
        }
        return _quorum(policy.delivery_limit, bounds | durable_only)

    def dead_letter_arguments(self) -> dict[str, Any]:
        ttl, length = self.policy.dead_letter_ttl, self.policy.dead_letter_max_length
        return _quorum(None, {"x-message-ttl": _milliseconds(ttl), "x-max-length": length})

    def _name(self, what: str) -> str:
        return f"thumbtrio.{self.namespace}.{what}"


def binding_key(binding: Binding) -> str:
    return _digest(repr(tuple(binding)))


def routing_keys(event_type: str, resource_id: str) -> list[str]:
    return [binding_key(binding) for binding in fitting(event_type, resource_id)]


def _quorum(delivery_limit: int | None, arguments: dict[str, Any]) -> dict[str, Any]:
    limit = -1 if delivery_limit is None else delivery_limit  # Left out, it would be 20.
    return _given({"x-queue-type": "quorum", "x-delivery-limit": limit, **arguments})


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _digest(text: str) -> str:
    return xxh3_128_hexdigest(text.encode(errors="surrogatepass"))
