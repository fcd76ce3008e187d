"""A queue's deliveries on their way to one caller."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NoReturn

import attrs
import trio
from prometheus_client import Counter

from thumbtrio.api.notification.permissions import require_to_receive
from thumbtrio.auth.tokens import Principal
from thumbtrio.brokers import DeliveryStream
from thumbtrio.core.events import Delivery

log = logging.getLogger(__name__)

_ACK_BATCH_WINDOW = 0.05  # Acknowledgements this close together share a commit.

Send = Callable[[Delivery], Awaitable[None]]
"""Puts a delivery on the wire. Raises ValueError if the wire cannot carry it."""


@attrs.frozen
class Feed:
    stream: DeliveryStream
    _caller: Principal
    _auto_ack_delay: float
    _delivered: Counter

    async def relay(self, send: Send) -> NoReturn:
        """Send deliveries, for the caller to settle.

        One that the caller may not see ends the stream. It stays in the queue, since dropping it
        would lose it for everyone.
        """
        while True:
            delivery = await self.stream.receive()
            for event in delivery.events:
                require_to_receive(self._caller, event.event_type)
            try:
                if not delivery.events:
                    raise ValueError("it is unreadable")
                await send(delivery)
            except ValueError as error:
                log.warning("[BROKER] a message cannot be delivered: %s", error)
                await self.stream.settle(nacks=[delivery.tag])
            else:
                self._delivered.inc(len(delivery.events))

    async def relay_and_ack(self, send: Send) -> None:
        """Acknowledge each delivery a while after it was sent: a reconnect repeats the latest."""
        sent: deque[tuple[float, int]] = deque()  # The stream's prefetch bounds it.
        idle = trio.lowlevel.ParkingLot()

        async def send_and_note(delivery: Delivery) -> None:
            await send(delivery)
            sent.append((trio.current_time() + self._auto_ack_delay, delivery.tag))
            idle.unpark()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.relay, send_and_note)
            while True:
                if not sent:
                    await idle.park()
                await trio.sleep_until(sent[0][0] + _ACK_BATCH_WINDOW)
                due = []
                while sent and sent[0][0] <= trio.current_time():
                    due.append(sent.popleft()[1])
                await self.stream.settle(due)
