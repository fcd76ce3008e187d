"""Several streams on one queue, presented as one.

A delivery that waits for a retry keeps its place in a stream's prefetch window, and a full window
hides the rest of the queue. So more streams are opened, to keep one window free for new work.
"""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

import attrs
import trio
import trio_util

from thumbtrio.brokers import Broker, DeliveryStream
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

# At its prefetch of 20, a Notification service needs 21 streams to get past 100 sources that have
# four jobs each. It has only 100 streams for all its clients.
MAX_STREAMS = 24
EXTRA_PREFETCH = 128  # Ignored by a broker that does not let clients choose.
TOLERATED = 10  # So many deliveries may be set aside before a second stream is opened.


@attrs.define(eq=False)
class _Member:
    stream: DeliveryStream
    unsettled: int = 0
    reading: trio.CancelScope = attrs.Factory(trio.CancelScope)  # Cancelled to close the stream.


class Streams:
    """A DeliveryStream with tags of its own, each to be settled at most once.

    It fails when the first stream does, or another that holds a delivery.
    """

    def __init__(
        self,
        first: DeliveryStream,
        open_extra: Callable[[], AbstractAsyncContextManager[DeliveryStream]],
        timeout: float,
        nursery: trio.Nursery,
    ) -> None:
        self._first = _Member(first)
        self._extras: list[_Member] = []
        self._open_extra, self._timeout, self._nursery = open_extra, timeout, nursery
        self._opening: trio.CancelScope | None = None
        self._not_yet_closed = trio_util.AsyncValue(0)
        self._refused = self._closing = self._merging = False
        self._tags = itertools.count(1)
        self._origins: dict[int, tuple[_Member, int]] = {}
        self._window = 1  # No broker tells its prefetch, so this is the most that a stream held.
        self._set_aside = 0
        self._direct_read = trio.CancelScope()
        self._arrive, self._arrivals = trio.open_memory_channel[Delivery | ServiceError](0)

    async def receive(self) -> Delivery:
        if not self._merging:
            if not self._extras:  # The usual case needs no second task, and reads nothing ahead.
                with trio.CancelScope() as self._direct_read:
                    return await self._receive_from(self._first)
            self._merging = True
            self._nursery.start_soon(self._forward, self._first)
        arrival = await self._arrivals.receive()
        if isinstance(arrival, ServiceError):
            raise arrival
        return arrival

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        shares = defaultdict[_Member, tuple[list[int], list[int]]](lambda: ([], []))
        for kind, tags in enumerate((acks, nacks)):
            for member, its_tag in (self._origins[tag] for tag in tags):
                shares[member][kind].append(its_tag)
        for tag in {*acks, *nacks}:
            del self._origins[tag]
        for member, (its_acks, its_nacks) in shares.items():
            # Counted first, or the deliveries that take their places would inflate the window.
            member.unsettled -= len(its_acks) + len(its_nacks)
            await member.stream.settle(its_acks, its_nacks)

    def make_room(self, set_aside: int) -> None:
        """Note how many deliveries are set aside, and open a stream if they call for one."""
        self._set_aside = set_aside
        if self._shortage() > 0 and self._may_open() and not self._opening:
            self._opening = trio.move_on_after(self._timeout)
            self._not_yet_closed.value += 1
            self._nursery.start_soon(self._run_extra, self._opening)

    def review(self) -> None:
        """Close spare streams that are empty, and ask again for one that was refused."""
        for member in [member for member in self._extras if not member.unsettled]:
            if self._shortage() < 0:
                self._extras.remove(member)
                member.reading.cancel()
        self._refused = False
        self.make_room(self._set_aside)

    @property
    def blocked(self) -> bool:
        """Deliveries that are set aside fill every window, and no other can be opened."""
        full = all(member.unsettled >= self._window for member in self._extras or [self._first])
        unsettled = sum(member.unsettled for member in (self._first, *self._extras))
        return full and self._set_aside >= unsettled and not self._may_open()

    def start_closing(self) -> None:
        self._closing = True
        if self._opening:
            self._opening.cancel()
        for member in self._first, *self._extras:
            member.reading.cancel()

    async def wait_closed(self) -> None:
        await self._not_yet_closed.wait_value(0)

    def _shortage(self) -> int:
        needed = math.ceil(max(self._set_aside - TOLERATED, 0) / self._window)
        return needed - len(self._extras)

    def _may_open(self) -> bool:
        return 1 + len(self._extras) < MAX_STREAMS and not (self._refused or self._closing)

    async def _run_extra(self, opening: trio.CancelScope) -> None:
        try:
            with opening:
                async with self._open_extra() as stream:
                    opening.deadline, self._opening = math.inf, None
                    self._extras.append(member := _Member(stream))
                    self._direct_read.cancel()
                    await self._forward(member)
            if opening.cancelled_caught and not self._closing:
                raise ServiceError(Code.DEADLINE_EXCEEDED, f"no answer in {self._timeout:g} s")
        except ServiceError as error:
            self._note_refusal(error)
        finally:
            if self._opening is opening:
                self._opening = None
            self._not_yet_closed.value -= 1

    async def _forward(self, member: _Member) -> None:
        with member.reading:
            try:
                while True:
                    await self._arrive.send(await self._receive_from(member))
            except ServiceError as error:
                if member is self._first or member.unsettled:
                    await self._arrive.send(error)
                else:  # A refusal may come from the stream, rather than on opening it.
                    self._note_refusal(error)
        if member in self._extras:
            self._extras.remove(member)

    async def _receive_from(self, member: _Member) -> Delivery:
        delivery = await member.stream.receive()
        self._origins[tag := next(self._tags)] = member, delivery.tag
        member.unsettled += 1
        self._window = min(max(self._window, member.unsettled), EXTRA_PREFETCH)
        return Delivery(tag, delivery.events)

    def _note_refusal(self, error: ServiceError) -> None:
        self._refused = True
        log.warning("[BACKPRESSURE] No further stream for work behind the retries: %s", error)


@asynccontextmanager
async def open_streams(broker: Broker, queue_id: str, timeout: float) -> AsyncIterator[Streams]:
    """Like `Broker.consume`. `timeout` bounds the opening of each stream but the first."""
    open_extra = partial(broker.consume, queue_id, prefetch=EXTRA_PREFETCH)
    async with (
        open_service_nursery() as nursery,
        AsyncExitStack() as afterwards,
        broker.consume(queue_id) as first,
    ):
        streams = Streams(first, open_extra, timeout, nursery)
        afterwards.push_async_callback(streams.wait_closed)
        try:
            yield streams
        finally:
            # All at once, or what one stream gives back would spend an attempt on the next.
            streams.start_closing()
