"""What differs between brokers for one who reads a queue to its end."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

T = TypeVar("T")

# Messages in hand at once, where the broker lets us choose: each window costs it a commit.
WIDE_WINDOW = 256
_GLANCES = 4


@attrs.frozen
class BrokerQuirks:
    """How a broker must be treated.

    No broker says that a queue is empty, so `quiet` seconds with nothing are taken to. With
    `costly_looks`, as on NVIDIA's service, each showing of a dead letter spends one of its 21.
    """

    quiet: float
    costly_looks: bool = False


async def unless_quiet(receive: Callable[[], Awaitable[T]], seconds: float) -> T | None:
    """In several short waits, so that a pause of this process does not pass for silence."""
    for _ in range(_GLANCES):
        with trio.move_on_after(seconds / _GLANCES):
            return await receive()
    return None
