import asyncio
import threading

import pytest
import trio

from thumbtrio.core.errors import ServiceError
from thumbtrio.runtime.bridge import open_bridge
from thumbtrio.runtime.tasks import gather


async def test_results_and_errors_cross():
    async def halve(number):
        await asyncio.sleep(0)
        return 1 / number

    async with open_bridge() as bridge:
        assert await gather(lambda n: bridge.run(halve, n), range(1, 500)) == [
            1 / n for n in range(1, 500)
        ]
        with pytest.raises(ZeroDivisionError):
            await bridge.run(halve, 0)


async def test_cancelling_waits_for_the_asyncio_clean_up():
    cleaned = []

    async def linger():
        try:
            bridge.to_trio(scope.cancel)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async with open_bridge() as bridge:
        with trio.CancelScope() as scope:
            await bridge.run(linger)
        assert scope.cancelled_caught
        assert cleaned


async def test_a_cancellation_that_trio_did_not_ask_for_is_an_error():
    async def cancelled_by_library():
        raise asyncio.CancelledError

    async with open_bridge() as bridge:
        with pytest.raises(ServiceError):
            await bridge.run(cancelled_by_library)


async def test_nothing_outlives_the_block():
    async def leave_a_task():
        return threading.current_thread(), asyncio.create_task(asyncio.Event().wait())

    async with open_bridge() as bridge:
        thread, stray = await bridge.run(leave_a_task)
    assert stray.cancelled()
    assert not thread.is_alive()
