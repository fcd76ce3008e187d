import os
import signal
import subprocess
import sys

import pytest
import trio
import trio.testing

from tests.imaging.pictures import saved, scene
from tests.rendering.faulty import GIF, HANGS, proc, render_processes, running
from thumbtrio import Limits, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.protocol import Cause
from thumbtrio.runtime.budget import Budget, Urgency
from thumbtrio.runtime.tasks import gather

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SOURCE = saved(scene(), "JPEG")
SIZES = [Specification(48, 48), Specification(16, 16, "png")]
EXPECTED = render(SOURCE, SIZES)
PARENT = """
import sys, trio, thumbtrio
from thumbtrio.rendering import open_render_pool

async def main():
    async with open_render_pool(1, thumbtrio.Limits()) as pool:
        [result] = await pool.render(bytes.fromhex(input()), [thumbtrio.Specification(8, 8)])
        print(result.width, sorted({"PIL", "numpy"} & sys.modules.keys()), flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


async def stopped_process(pool):
    """The pool's process, frozen as if a decoder had hung."""
    assert await pool.render(SOURCE, SIZES) == EXPECTED
    [pid] = render_processes()
    os.kill(pid, signal.SIGSTOP)
    return pid


async def test_processes_start_on_demand_and_end_with_the_block():
    async with open_render_pool(2, Limits()) as pool:
        assert render_processes() == []
        results = await gather(lambda _: pool.render(SOURCE, SIZES), range(9))
        assert results == [EXPECTED] * 9
        assert len(render_processes()) == 2
    assert render_processes() == []


async def test_a_bad_source_or_specification_costs_only_itself():
    absurd = Specification(8192, 8192, transform="scale_by_height")
    async with open_render_pool(1, Limits(source_bytes=10_000)) as pool:
        for source, cause in (
            (b"text", Cause.UNSUPPORTED),
            (SOURCE[:900], Cause.CORRUPT),
            (bytes(10_001), Cause.OVER_LIMIT),
        ):
            assert [error.cause for error in await pool.render(source, SIZES)] == [cause] * 2
        refusal, *others = await pool.render(SOURCE, [absurd, *SIZES])
        assert (refusal.cause, others) == (Cause.OVER_LIMIT, EXPECTED)


async def test_large_sources_and_thumbnails_cross_whole():
    source = saved(scene((900, 700)), "BMP") + bytes(40 * 2**20)
    whole = [Specification(900, 900, "png")]
    async with open_render_pool(1, Limits()) as pool:
        assert await pool.render(source, whole) == render(source, whole)
        assert await pool.render(SOURCE, SIZES) == EXPECTED


@pytest.mark.usefixtures("faulty_decoder")
async def test_a_crash_fails_its_own_call_and_not_the_one_behind_it():
    async with open_render_pool(1, Limits()) as pool:
        sources = [running("os.abort()"), SOURCE]
        (crash, _), behind = await gather(lambda source: pool.render(source, SIZES), sources)
    assert (crash.cause, crash.retryable, "Abort" in str(crash)) == (Cause.CRASHED, True, True)
    assert behind == EXPECTED


async def test_a_process_that_dies_before_it_takes_a_source_is_not_that_sources_fault(nursery):
    async def kill():
        await trio.testing.wait_all_tasks_blocked()
        os.kill(pid, signal.SIGKILL)

    async with open_render_pool(1, Limits()) as pool:
        pid = await stopped_process(pool)
        nursery.start_soon(kill)
        error, _ = await pool.render(SOURCE, SIZES)
    assert (error.cause, "Killed" in str(error)) == (Cause.INTERNAL, True)


async def test_a_process_that_died_while_idle_costs_nothing():
    async with open_render_pool(1, Limits()) as pool:
        pid = await stopped_process(pool)
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert await pool.render(SOURCE, SIZES) == EXPECTED


@pytest.mark.usefixtures("faulty_decoder")
async def test_a_process_that_runs_over_time_is_replaced():
    async with open_render_pool(1, Limits(seconds=0.05)) as pool:
        error, _ = await pool.render(HANGS, SIZES)
        assert (error.cause, render_processes()) == (Cause.TIMED_OUT, [])
        assert "--render-timeout" in str(error)
        pool.limits = Limits()
        assert await pool.render(SOURCE, SIZES) == EXPECTED


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
@pytest.mark.parametrize(("jobs", "hanging"), [(1, 3), (2, 10)])
async def test_sources_that_hang_let_good_and_slow_ones_pass(jobs, hanging):
    slow = running("import time\nwhile time.process_time() < 1.5: pass")
    async with open_render_pool(jobs, Limits(seconds=3000)) as pool, trio.open_nursery() as calls:
        for _ in range(hanging):
            calls.start_soon(pool.render, HANGS, SIZES)
        await trio.testing.wait_all_tasks_blocked()
        assert await pool.render(SOURCE, SIZES) == EXPECTED
        assert await pool.render(slow, SIZES) == render(GIF, SIZES)
        calls.cancel_scope.cancel()
    assert render_processes() == []


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
async def test_paused_sources_are_bounded_by_memory_and_all_time_out(nursery):
    counts = set()

    async def count():
        while True:
            counts.add(len(render_processes()))
            await trio.sleep(0.02)

    nursery.start_soon(count)
    async with open_render_pool(1, Limits(memory_bytes=128 * 2**20, seconds=1)) as pool:
        results = await gather(lambda _: pool.render(HANGS, SIZES), range(5))
    assert [error.cause for error, _ in results] == [Cause.TIMED_OUT] * 5
    assert max(counts) == 3


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
async def test_the_time_that_a_source_is_paused_does_not_count():
    """Each runs for 1.2 s of its 3, but all are not done until 6 have passed."""
    slow = running("import time\nfor _ in range(24): time.sleep(0.05)")
    async with open_render_pool(1, Limits(seconds=3)) as pool:
        results = await gather(lambda _: pool.render(slow, SIZES), range(5))
        assert results == [render(GIF, SIZES)] * 5
        assert len(render_processes()) == 2  # One is kept as a spare for the next pause.


async def test_a_cancelled_call_frees_its_process():
    async with open_render_pool(1, Limits()) as pool:
        await stopped_process(pool)
        async with trio.open_nursery() as calls:
            calls.start_soon(pool.render, saved(scene((30, 30))), SIZES)
            await trio.testing.wait_all_tasks_blocked()
            calls.cancel_scope.cancel()
        assert render_processes() == []
        assert await pool.render(SOURCE, SIZES) == EXPECTED


async def test_a_process_outlasts_the_signals_that_start_a_drain():
    async with open_render_pool(1, Limits()) as pool:
        pid = await stopped_process(pool)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGCONT:
            os.kill(pid, number)
        assert await pool.render(SOURCE, SIZES) == EXPECTED
        assert render_processes() == [pid]


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoder")
async def test_a_large_call_waits_for_memory_and_a_small_one_does_not():
    large = [Specification(1700, 1700, "jpeg", transform="resize")]
    limits = Limits(memory_bytes=Conversion(SOURCE, large, Limits()).memory + 1)
    results = []

    async def call():
        results.append(await pool.render(SOURCE, large))

    async with (
        open_render_pool(2, limits) as pool,
        trio.open_nursery() as calls,
        trio.open_nursery() as others,
    ):
        others.start_soon(pool.render, HANGS + b"#" + b" " * (limits.memory_bytes // 3), SIZES)
        await trio.testing.wait_all_tasks_blocked()
        calls.start_soon(call)
        await trio.sleep(1.5)
        assert await pool.render(SOURCE, SIZES) == EXPECTED
        assert results == []
        others.cancel_scope.cancel()
    assert results == [render(SOURCE, large)]


async def test_an_urgent_call_goes_ahead_of_those_that_wait_for_a_core():
    order = []

    async def call(name):
        with Urgency(waiting_callers=int(name == "urgent")).applied():
            await pool.render(SOURCE, SIZES)
        order.append(name)

    async with open_render_pool(1, Limits()) as pool:
        pid = await stopped_process(pool)
        async with trio.open_nursery() as calls:
            for name in "running", "first", "second", "urgent":
                calls.start_soon(call, name)
                await trio.testing.wait_all_tasks_blocked()
            os.kill(pid, signal.SIGCONT)
    assert order == ["running", "urgent", "first", "second"]


async def test_small_reservations_do_not_overtake_a_large_one(autojump_clock):
    budget, starts = Budget(10), {}

    async def hold(request):
        arrival, amount = request
        await trio.sleep(arrival)
        async with budget.reserve(amount):
            starts[amount] = trio.current_time()
            await trio.sleep(10)

    await gather(hold, [(0, 4), (1, 5), (2, 10), (3, 1)])
    assert starts == {4: 0, 5: 1, 10: 11, 1: 21}


async def test_a_lean_parent_in_a_strange_folder_takes_its_processes_with_it(tmp_path):
    for name in "pickle", "PIL", "attrs":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the current folder')")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", PARENT], cwd=tmp_path, **pipes) as parent:
        try:
            print(SOURCE.hex(), file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "8 []\n"
            [pid] = render_processes(parent.pid)
            assert os.getpgid(pid) != os.getpgid(parent.pid)
            os.kill(pid, signal.SIGSTOP)
        finally:
            parent.kill()
    with trio.fail_after(60):
        while proc(pid, "cmdline"):
            await trio.sleep(0.01)
