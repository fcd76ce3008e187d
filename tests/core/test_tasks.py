import pytest
import trio

from thumbtrio.batching import open_batcher
from thumbtrio.tasks import gather, open_service_nursery


async def test_services_outlive_a_cancelled_block(autojump_clock):
    ticks = []

    async def service():
        while True:
            await trio.sleep(1)
            ticks.append(trio.current_time())

    with trio.move_on_after(1.5):
        async with open_service_nursery() as services:
            services.start_soon(service)
            try:
                await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    await trio.sleep(2)
    assert ticks == [1, 2, 3]


async def test_a_crashed_service_ends_the_block_with_its_own_error(autojump_clock):
    async def crash():
        raise KeyError

    async def block():
        async with open_service_nursery() as services:
            services.start_soon(crash)
            await trio.sleep_forever()

    with pytest.raises(KeyError):
        await block()


async def test_gather_keeps_order_and_stops_at_the_first_failure(autojump_clock):
    async def invert(number):
        await trio.sleep(number)
        return 1 / number

    assert await gather(invert, [4, 1, 2]) == [0.25, 1, 0.5]
    with pytest.raises(ZeroDivisionError):
        await gather(invert, [100, 0])
    assert trio.current_time() == 4


async def test_calls_share_a_batch_but_not_their_failures(autojump_clock):
    batches, results = [], {}

    async def run_batch(items):
        batches.append(sorted(items))
        await trio.sleep(10)
        return [KeyError(item) if item == 3 else -item for item in items]

    async def call(item, patience):
        await trio.sleep(item)
        with trio.move_on_after(patience):
            try:
                results[item] = await batcher.submit(item)
            except KeyError:
                results[item] = "failed"

    async with open_batcher(run_batch) as batcher, trio.open_nursery() as nursery:
        for item, patience in [(1, 99), (2, 99), (3, 99), (4, 1)]:
            nursery.start_soon(call, item, patience)
    assert batches == [[1], [2, 3]]
    assert results == {1: -1, 2: -2, 3: "failed"}
