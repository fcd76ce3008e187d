import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

from tests.imaging.pictures import saved, scene
from thumbtrio import Limits, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.protocol import Cause
from thumbtrio.runtime.budget import MemoryBudget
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


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def render_processes(parent=None):
    parent = parent or os.getpid()
    children = proc(parent, f"task/{parent}/children")
    return [int(pid) for pid in children.split() if "child.py" in proc(pid, "cmdline")]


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


async def test_a_crash_fails_its_own_call_and_not_the_one_behind_it():
    results = {}

    async def call(name):
        results[name] = await pool.render(SOURCE, SIZES)

    async with open_render_pool(1, Limits()) as pool, trio.open_nursery() as calls:
        pid = await stopped_process(pool)
        for name in "running", "waiting":
            calls.start_soon(call, name)
            await trio.testing.wait_all_tasks_blocked()
        os.kill(pid, signal.SIGKILL)
    crash, _ = results["running"]
    assert (crash.cause, crash.retryable, "Killed" in str(crash)) == (Cause.CRASHED, True, True)
    assert results["waiting"] == EXPECTED


async def test_a_process_that_died_while_idle_costs_nothing():
    async with open_render_pool(1, Limits()) as pool:
        pid = await stopped_process(pool)
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert await pool.render(SOURCE, SIZES) == EXPECTED


async def test_a_process_that_runs_over_time_is_replaced(mock_clock, nursery):
    async def let_time_pass():
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(61)

    async with open_render_pool(1, Limits()) as pool:
        await stopped_process(pool)
        nursery.start_soon(let_time_pass)
        error, _ = await pool.render(SOURCE, SIZES)
        assert (error.cause, render_processes()) == (Cause.TIMED_OUT, [])
        assert await pool.render(SOURCE, SIZES) == EXPECTED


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
async def test_a_call_that_needs_most_of_the_memory_waits_for_the_others():
    results = []

    async def call():
        results.append(await pool.render(SOURCE, SIZES))

    limits = Limits(memory_bytes=Conversion(SOURCE, SIZES, Limits()).memory + 1)
    async with open_render_pool(2, limits) as pool, trio.open_nursery() as calls:
        pid = await stopped_process(pool)
        calls.start_soon(call)
        calls.start_soon(call)
        await trio.testing.wait_all_tasks_blocked(cushion=1)
        assert (results, len(render_processes())) == ([], 2)
        os.kill(pid, signal.SIGCONT)
    assert results == [EXPECTED] * 2


async def test_small_reservations_do_not_overtake_a_large_one(autojump_clock):
    budget, starts = MemoryBudget(10), {}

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
