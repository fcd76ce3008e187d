"""Consumers on a real broker, with a handler that a test supplies, and a record of its calls."""

import functools
from collections import defaultdict
from contextlib import asynccontextmanager

import trio

from tests.consumer.script import name_of
from thumbtrio import ConsumeSettings, Event, FilterGroup, Outcome
from thumbtrio.brokers import Action
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.consumer import Consumer, Subscription

FILTERS = [FilterGroup.below("t")]


def names(kind, count):
    return [f"{kind} {number}" for number in range(count)]


async def only_good_succeeds(name, latency=0):
    await trio.sleep(latency)
    return Outcome.DONE if name.startswith("good") else Outcome.RETRY


def failing_in(seconds):
    return functools.partial(only_good_succeeds, latency=seconds)


class Workload:
    def __init__(self, broker, nursery, handle=only_good_succeeds):
        self.broker, self.nursery, self.handle = broker, nursery, handle
        self.attempts = defaultdict(list)  # When each began, by name.
        self.finished = {}
        self._finishing = defaultdict(trio.Event)
        self.shutdown = trio.Event()

    async def publish(self, *names):
        await self.broker.ensure_queue("q", FILTERS)
        assert not any(await self.broker.publish([Event("t", {"name": n}, "/r") for n in names]))

    async def start(self, coalesce=False, **settings):
        subscription = Subscription("q", FILTERS, self._handler, name_of, coalesce=coalesce)
        settings = ConsumeSettings(**settings)
        consumer = Consumer(self.broker, subscription, settings, shutdown=self.shutdown)
        await self.nursery.start(consumer.run)
        return consumer

    async def wait_finished(self, name):
        await self._finishing[name].wait()

    async def seconds_for(self, name):
        """Publish it, and wait until it is acknowledged."""
        began = trio.current_time()
        await self.publish(name)
        await self.wait_finished(name)
        return self.finished[name] - began

    async def dead_letters(self):
        found = []
        with trio.move_on_after(1):
            async with self.broker.dead_letters() as letters:
                while True:
                    found.append(name_of(letter := await letters.receive()))
                    await letters.act(letter.tag, Action.DISCARD)
        return found

    async def _handler(self, delivery):
        name = name_of(delivery)
        self.attempts[name].append(trio.current_time())
        if (outcome := await self.handle(name)) is not Outcome.RETRY:
            self.finished[name] = trio.current_time()
            self._finishing[name].set()
        return outcome


@asynccontextmanager
async def open_workload(broker, handle=only_good_succeeds):
    async with trio.open_nursery() as nursery:
        yield Workload(broker, nursery, handle)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def in_memory(handle=only_good_succeeds, **policy):
    """By default the broker has a prefetch of 64, and allows 11 deliveries."""
    async with (
        open_sqlite_broker(None, QueuePolicy(**{"prefetch": 64} | policy)) as broker,
        open_workload(broker, handle) as workload,
    ):
        yield workload


def ignore_prefetch(broker):
    """Like the Notification API, which gives every stream the same window."""
    consume = broker.consume
    broker.consume = lambda queue_id, prefetch=None: consume(queue_id)
