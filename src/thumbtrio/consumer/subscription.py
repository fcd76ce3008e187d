"""What a user of the consumer supplies: a queue, and a handler that returns an outcome."""

import enum
import json
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence

import attrs

from thumbtrio.core.events import Delivery
from thumbtrio.core.filters import FilterGroup


class Outcome(enum.Enum):
    """A handler's answer. The session, never the handler, settles the delivery."""

    SKIPPED = 1  # Acknowledge. No work was done, so it says nothing of an outage.
    DONE = 2  # Acknowledge.
    RETRY = 3  # Hand the delivery back, after a delay.

    @classmethod
    def of_all(cls, outcomes: Iterable["Outcome"]) -> "Outcome":
        """A delivery is settled whole, so one event that needs a retry brings them all back."""
        return max(outcomes, key=lambda outcome: outcome.value, default=cls.SKIPPED)


Handler = Callable[[Delivery], Awaitable[Outcome | None]]


def content_key(delivery: Delivery) -> Hashable:
    event = delivery.events[0]
    return event.event_type, event.occurred_at, json.dumps(event.message, sort_keys=True)


@attrs.frozen
class Subscription:
    """`key` recognises a delivery when it comes back under a new tag.

    With `may_lack_create_permission`, a refusal to create the queue is taken to mean that
    somebody else has created it.

    With `coalesce`, deliveries with equal keys are the same work. Of those that wait for a retry
    only the newest is kept, and the others are acknowledged.

    Without `prompt_nacks`, a failure past the bound on held nacks waits too. A prompt nack passes
    it to another consumer, so in a large fleet's outage it spends one attempt on each.
    """

    queue_id: str
    filter_groups: Sequence[FilterGroup]
    handler: Handler
    key: Callable[[Delivery], Hashable] = content_key
    may_lack_create_permission: bool = False
    coalesce: bool = False
    prompt_nacks: bool = True
