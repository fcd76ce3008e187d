"""The Broker protocol. Its adapters are the submodules; every failure is a ServiceError."""

import enum
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import attrs

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import DeadLetter as DeadLetter
from thumbtrio.core.events import DeathReason as DeathReason
from thumbtrio.core.events import Delivery, Event
from thumbtrio.core.filters import FilterGroup


@attrs.frozen
class EnsuredQueue:
    queue_id: str
    created: bool


class Action(enum.Enum):
    REPLAY = enum.auto()
    DISCARD = enum.auto()
    LEAVE = enum.auto()


class ActionOutcome(enum.Enum):
    REPLAYED = enum.auto()
    DISCARDED = enum.auto()
    LEFT = enum.auto()
    ORIGIN_QUEUE_DELETED = enum.auto()
    REPLAY_FAILED = enum.auto()


class DeliveryStream(Protocol):
    """One consumer's stream from a queue. One task may receive while another settles."""

    async def receive(self) -> Delivery:
        """The next delivery. Cancelling loses nothing. A stream only ever ends with an error."""

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        """A nack requeues at once and spends an attempt. Ack wins; unknown tags are ignored."""


class DeadLetterStream(Protocol):
    """A browse of the dead letters. One task may receive while others act."""

    async def receive(self) -> DeadLetter:
        """The next dead letter; waits if there is none. Cancelling loses nothing."""

    async def act(self, tag: int, action: Action) -> ActionOutcome:
        """Only DISCARD, or a REPLAY that is stored, removes the dead letter."""


class Publisher(Protocol):
    async def publish(
        self, events: Sequence[Event], *, together: bool = False
    ) -> Sequence[ServiceError | None]:
        """Store events durably: None for each that was, or its error. Raises if none was.

        Events published `together` share a type and a resource id, and arrive as one delivery
        where the adapter can arrange that.
        """


class Broker(Publisher, Protocol):
    async def ensure_queue(
        self, queue_id: str, filter_groups: Sequence[FilterGroup], *, durable: bool = True
    ) -> EnsuredQueue:
        """Create the queue unless it exists. One that exists keeps its filters."""

    async def update_queue(
        self, queue_id: str, current: Sequence[FilterGroup], new: Sequence[FilterGroup]
    ) -> None: ...

    async def delete_queue(self, queue_id: str) -> None: ...

    def consume(
        self, queue_id: str, *, prefetch: int | None = None
    ) -> AbstractAsyncContextManager[DeliveryStream]:
        """Attach to a queue. NOT_FOUND comes on entry or from the stream.

        `prefetch` asks for a window other than the broker's own, where it lets clients choose.
        Leaving the block waits until the settlements made have reached the broker, unless it
        is cancelled. Whatever is unsettled is requeued, and spends an attempt.
        """

    def dead_letters(self) -> AbstractAsyncContextManager[DeadLetterStream]: ...


class MeteredBroker(Broker, Protocol):
    """A broker that can tell how much work it holds, so that a scan can pace itself."""

    async def wait_backlog(self, queue_ids: Sequence[str], at_most: int) -> None:
        """Return once these queues together hold no more messages than that."""
