"""A broker and credentials that do what a test tells them, and note when each call came."""

import itertools
import math
from contextlib import asynccontextmanager

import trio
import trio.testing

from thumbtrio import Code, ConsumeSettings, Delivery, Event, FilterGroup, Outcome, ServiceError
from thumbtrio.brokers import EnsuredQueue
from thumbtrio.consumer import Consumer, Subscription

HANG = object()


async def play(step):
    await trio.lowlevel.checkpoint()
    if step is HANG:
        await trio.sleep_forever()
    if isinstance(step, Code):
        raise ServiceError(step, "scripted")
    if isinstance(step, Exception):
        raise step
    return step


class Stream:
    def __init__(self):
        self.opened_at, self.closed_at = trio.current_time(), None
        self.messages = []  # (time, acks, nacks)
        self.on_settle = None
        self.received = 0
        self._send, self._receive = trio.open_memory_channel(math.inf)
        self._tag = 0

    def deliver(self, *names):
        for name in names:
            self._tag += 1
            self._send.send_nowait(
                Delivery(self._tag, (Event("t", {"name": name}),) if name else ())
            )

    def end(self, step):
        self._send.send_nowait(step)

    @property
    def acks(self):
        return {tag: time for time, acks, _ in self.messages for tag in acks}

    @property
    def nacks(self):
        return {tag: time for time, _, nacks in self.messages for tag in nacks}

    async def receive(self):
        step = await self._receive.receive()
        self.received += 1
        return step if isinstance(step, Delivery) else await play(step)

    async def settle(self, acks=(), nacks=()):
        await play(self.on_settle)
        self.messages.append((trio.current_time(), list(acks), list(nacks)))


class Script:
    """Plays the broker, the credentials and the handler of one consumer."""

    def __init__(self, nursery):
        self.nursery = nursery
        self.on_ensure, self.on_open, self.on_refresh = [], [], []
        self.ensured, self.opened, self.refreshed = [], [], []
        self.streams, self.handled = [], []
        self.token_at, self.expiring, self.refresh_helps = 0, False, True
        self.shutdown, self.returned_at = trio.Event(), None

    @property
    def stream(self):
        return self.streams[-1]

    def build(self, excused=False, coalesce=False, **settings):
        filters = [FilterGroup.below("t")]
        subscription = Subscription("q", filters, self.handle, name_of, excused, coalesce)
        self.consumer = Consumer(
            self,
            subscription,
            ConsumeSettings(**settings),
            credentials=self,
            shutdown=self.shutdown,
        )
        return self.consumer

    async def start(self, **settings):
        async def run(task_status):
            await self.build(**settings).run(task_status=task_status)
            self.returned_at = trio.current_time()

        await self.nursery.start(run)
        await trio.testing.wait_all_tasks_blocked()

    async def handle(self, delivery):
        """A delivery named `retry 5` takes five seconds, then asks for a retry."""
        self.handled.append((trio.current_time(), name_of(delivery)))
        verb, _, seconds = name_of(delivery).partition("#")[0].partition(" ")
        await trio.sleep(float(seconds or 0))
        if verb == "raise":
            raise RuntimeError("a bug in the handler")
        return {"done": None, "skip": Outcome.SKIPPED, "retry": Outcome.RETRY}[verb]

    async def ensure_queue(self, queue_id, filter_groups):
        self.ensured.append(trio.current_time())
        return await play(self.on_ensure.pop(0) if self.on_ensure else EnsuredQueue(queue_id, True))

    @asynccontextmanager
    async def consume(self, queue_id, prefetch=None):
        self.opened.append(trio.current_time())
        await play(self.on_open.pop(0) if self.on_open else None)
        self.streams.append(stream := Stream())
        try:
            yield stream
        finally:
            stream.closed_at = trio.current_time()

    async def wait_ready(self):
        await trio.sleep_until(self.token_at)

    def near_expiry(self):
        return self.expiring

    async def refresh(self):
        self.refreshed.append(trio.current_time())
        await play(self.on_refresh.pop(0) if self.on_refresh else None)
        self.expiring = self.expiring and not self.refresh_helps


def name_of(delivery):
    return delivery.events[0].message["name"]


def assert_backoffs(times, intervals):
    """Each wait lies in the upper half of its interval."""
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(waits) == len(intervals)
    for wait, interval in zip(waits, intervals, strict=True):
        assert interval / 2 - 1e-9 <= wait <= interval + 1e-9, waits
