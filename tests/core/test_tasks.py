import threading

import pytest
import trio

from thumbtrio.runtime.batching import open_batcher
from thumbtrio.runtime.budget import Urgency
from thumbtrio.runtime.tasks import gather, open_service_nursery
from thumbtrio.runtime.threads import run_briefly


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

    async def call(item, timeout):
        await trio.sleep(item)
        with trio.move_on_after(timeout):
            try:
                results[item] = await batcher.submit(item)
            except KeyError:
                results[item] = "failed"

    async with open_batcher(run_batch) as batcher, trio.open_nursery() as nursery:
        for item, timeout in [(1, 99), (2, 99), (3, 99), (4, 1)]:
            nursery.start_soon(call, item, timeout)
    assert batches == [[1], [2, 3]]
    assert results == {1: -1, 2: -2, 3: "failed"}


async def test_a_crowd_shares_batches_and_a_lone_caller_never_waits(autojump_clock):
    async def run_batch(batch):
        sizes.append(len(batch))
        return batch

    async def call_at(moment):
        await trio.sleep_until(moment)
        await batcher.submit(moment)

    sizes = []
    async with open_batcher(run_batch, linger=10) as batcher:
        for number in range(10):
            await batcher.submit(number)
        assert (trio.current_time(), sizes) == (0, [1] * 10)
        await gather(call_at, [1, 1, 2, 3, 4])
        assert (trio.current_time(), sizes[10:]) == (11, [2, 3])
        with Urgency(waiting_callers=1).applied():
            await call_at(12)
        assert trio.current_time() == 12


async def test_brief_work_that_hangs_neither_blocks_the_loop_nor_is_abandoned():
    def hang():
        assert released.wait(60)
        raise KeyError

    async def release():
        await trio.sleep(0.05)
        scope.cancel()
        await trio.sleep(0.05)
        released.set()

    released = threading.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(release)
        with trio.CancelScope() as scope, pytest.raises(KeyError):
            await run_briefly(hang)
