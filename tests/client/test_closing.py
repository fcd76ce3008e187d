"""A closed client raises trio.ClosedResourceError, whether a call comes before or after."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio

import thumbtrio
from thumbtrio import Event, FilterGroup, testing

ALL = [FilterGroup.below("t")]


async def handle(delivery):
    pass


async def listen(client):
    async with client.subscribe(ALL) as live:
        await anext(live)


async def browse(client):
    async with client.dead_letters() as letters:
        await anext(letters)


CALLS = {
    "publish": lambda client: client.publish(Event("t", {"a": 1})),
    "create_queue": lambda client: client.create_queue("q", ALL),
    "update_queue": lambda client: client.update_queue("q", add=ALL),
    "drain_queue": lambda client: client.drain_queue("q"),
    "delete_queue": lambda client: client.delete_queue("q"),
    "consume": lambda client: thumbtrio.consume(client, "q", ALL, handle),
    "subscribe": listen,
    "dead_letters": browse,
}


@pytest.fixture(params=["fake", "real"])
async def open_client(request, real_broker, faults):
    @asynccontextmanager
    async def open_fake():
        async with testing.open_fake_broker() as broker:
            yield testing.FakeClient(faults.wrap(broker))

    return open_fake if request.param == "fake" else lambda: thumbtrio.connect(real_broker.grpc)


async def expect_closed(call, *args):
    with trio.fail_after(30), pytest.raises(trio.ClosedResourceError):
        await call(*args)


async def test_every_call_after_closing(open_client):
    async with open_client() as client:
        await client.create_queue("q", ALL)
    for call in [*CALLS.values(), lambda client: client.manners()]:
        await expect_closed(call, client)


async def test_every_call_in_progress(open_client, faults):
    methods = ["publish", "ensure_queue", "update_queue", "delete_queue", "consume", "dead_letters"]
    for method in methods:
        faults.delay(method, 3600)
    async with trio.open_nursery() as callers, open_client() as client:
        for call in CALLS.values():
            callers.start_soon(expect_closed, call, client)
        while not all(faults.calls[method] for method in methods):
            await trio.sleep(0.01)


async def test_a_running_consumer_and_a_waiting_subscriber(open_client, faults):
    async with trio.open_nursery() as callers, open_client() as client:
        callers.start_soon(expect_closed, CALLS["consume"], client)
        callers.start_soon(expect_closed, listen, client)
        while faults.calls["receive"] < 2:
            await trio.sleep(0.01)


@pytest.mark.parametrize("first_to_end", ["client", "streams"])
async def test_streams_close_with_their_block_or_their_client(open_client, first_to_end):
    opened, ended = trio.Event(), trio.Event()

    async def use_streams(client):
        async with AsyncExitStack() as streams:
            live = await streams.enter_async_context(client.subscribe(ALL))
            letters = await streams.enter_async_context(client.dead_letters())
            await client.publish(Event("t", {"a": 1}), Event("t", {"a": 2}))
            await anext(live)
            opened.set()
            await (ended.wait() if first_to_end == "client" else streams.aclose())
            await expect_closed(live.update, ALL)
            for call in live.__anext__, letters.__anext__, letters.next_batch:
                await expect_closed(call)
            for call in letters.replay, letters.discard:
                await expect_closed(call)

    async with trio.open_nursery() as nursery:
        async with open_client() as client:
            if first_to_end == "client":
                nursery.start_soon(use_streams, client)
                await opened.wait()
            else:
                await use_streams(client)
        ended.set()
