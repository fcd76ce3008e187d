"""How brokers differ when a queue is read to its end."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

T = TypeVar("T")

# The prefetch to ask for, where a broker lets us choose: each window costs it a commit.
WIDE_WINDOW = 256
_WAIT_STEPS = 4


@attrs.frozen
class BrokerQuirks:
    """No broker reports an empty queue, so `quiet` seconds without a delivery count as that.

    With `costly_looks`, as on NVIDIA's service, showing a dead letter redelivers it, and the 21st
    delivery deletes it.
    """

    quiet: float
    costly_looks: bool = False


async def receive_within(receive: Callable[[], Awaitable[T]], seconds: float) -> T | None:
    """None on a timeout. Waits in steps, so that a stall of this process cannot cause one."""
    for _ in range(_WAIT_STEPS):
        with trio.move_on_after(seconds / _WAIT_STEPS):
            return await receive()
    return None
