"""When a session opens further streams, and what becomes of them."""

import pytest
import trio

from tests.consumer.script import HANG
from thumbtrio import Code


async def fill(script, count=11, **settings):
    """Leave so many nacks held on the first stream."""
    await script.start(max_held_nacks=100, **settings)
    script.stream.deliver(*(f"retry#{n}" for n in range(count)))
    await trio.sleep(1)


@pytest.mark.parametrize(("failures", "streams"), [(10, 1), (11, 2)])
async def test_a_few_failures_need_no_second_stream(script, autojump_clock, failures, streams):
    await fill(script, failures)
    assert len(script.streams) == streams


async def test_each_delivery_is_settled_on_its_own_stream(script, autojump_clock):
    await fill(script)
    first, second = script.streams
    second.deliver("done 1", "retry#second")
    first.deliver("done 2")
    await trio.sleep(70)
    assert (first.acks, first.nacks) == ({12: 3}, dict.fromkeys(range(1, 12), 60))
    assert (second.acks, second.nacks) == ({1: 2}, {2: 61})


async def test_a_spare_stream_is_closed_only_once_it_is_empty(script, autojump_clock):
    await fill(script)
    script.stream.deliver("done 100")
    await trio.sleep(1000)
    assert [stream.closed_at for stream in script.streams] == [None, 120]
    script.streams[0].deliver("done")
    await trio.sleep(1)
    assert script.streams[0].acks == {12: 1001}


@pytest.mark.parametrize(
    ("refusal", "next_try"), [(Code.RESOURCE_EXHAUSTED, 30), (HANG, 120), ("from the stream", 30)]
)
async def test_a_refused_stream_does_not_end_the_session(script, autojump_clock, refusal, next_try):
    script.on_open = [None, None if refusal == "from the stream" else refusal]
    await fill(script, nack_delay=1000, stream_timeout=95)
    if refusal == "from the stream":
        script.stream.end(Code.RESOURCE_EXHAUSTED)
    await trio.sleep(next_try - 2)
    assert script.consumer.statistics().blocked
    await trio.sleep(2)
    assert not script.consumer.statistics().blocked
    assert script.opened == [0, 0, next_try]
    assert script.streams[0].closed_at is None


@pytest.mark.parametrize("which", [0, 1])
async def test_losing_a_stream_that_holds_work_ends_the_session(script, autojump_clock, which):
    await fill(script)
    script.stream.deliver("done 100")
    script.streams[which].end(Code.NOT_FOUND)
    await trio.sleep(1)
    assert [stream.closed_at for stream in script.streams] == [1, 1, None]
    assert script.consumer.statistics().totals.session_ends == {"queue_missing": 1}


@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_flush_reaches_every_stream(script, autojump_clock, cancelled):
    async with trio.open_nursery() as script.nursery:
        await fill(script)
        script.stream.deliver("retry#second")
        await trio.sleep(1)
        (script.nursery.cancel_scope.cancel if cancelled else script.shutdown.set)()
    assert [(len(stream.nacks), stream.closed_at) for stream in script.streams] == [(11, 2), (1, 2)]


async def test_shutdown_abandons_a_stream_that_is_being_opened(script, autojump_clock):
    script.on_open = [None, HANG]
    await fill(script)
    script.shutdown.set()
    await trio.sleep(10)
    assert script.returned_at == 1


async def test_no_retry_starts_during_shutdown(script, autojump_clock):
    await script.start(max_held_nacks=1, nack_delay=10)
    script.stream.deliver("retry#held", "retry 1", "done 25")
    await trio.sleep(2)
    script.stream.deliver("retry 1")
    await trio.sleep(1)
    script.shutdown.set()
    await trio.sleep(100)
    assert (len(script.handled), script.returned_at) == (3, 25)
