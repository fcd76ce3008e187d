"""The pytest plugin, and the package's exports."""

import subprocess
import sys

import pytest
import trio

import thumbtrio
from tests.rpc.conftest import raises
from thumbtrio import Code, Event, FilterGroup, Specification, testing


@pytest.mark.parametrize("package", [thumbtrio, testing])
def test_every_export_exists(package):
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "nothing")


def test_the_plugin_imports_next_to_nothing():
    code = (
        "import sys, pytest, pytest_trio; before = set(sys.modules);"
        "import thumbtrio.testing.plugin; print(*sorted(set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "thumbtrio",
        "thumbtrio.core",
        "thumbtrio.core.exports",
        "thumbtrio.testing",
        "thumbtrio.testing.plugin",
    ]


@pytest.mark.slow
def test_without_pytest_trio_only_its_fixtures_fail(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_a(faults): pass\ndef test_b(fake_broker): pass")
    (tmp_path / "pytest_trio.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "pytest", "-p", "no:trio"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 passed, 1 error" in printed
    assert "install thumbtrio[testing]" in printed


async def test_a_queue_that_is_never_idle_fails_the_test(fake_broker, fake_client):
    with raises(Code.NOT_FOUND):
        await testing.run_until_idle(fake_broker, "q", trio.sleep_forever)
    await fake_client.create_queue("q", [FilterGroup.below("t")])
    await fake_client.publish(Event("t", {"a": 1}))
    with pytest.raises(trio.TooSlowError, match="q still held"):
        await testing.run_until_idle(fake_broker, ["q"], trio.sleep_forever)

    async def crash():
        raise KeyError

    with pytest.raises(KeyError):
        await testing.run_until_idle(fake_broker, "q", crash)


async def test_a_real_broker_refuses_virtual_time(virtual_time):
    with pytest.raises(RuntimeError, match="real time"):
        async with testing.open_real_broker():
            pass


async def test_faults_wrap_the_other_fakes(fake_storage, fake_renderer, faults, virtual_time):
    version = fake_storage.put("memory://a.jpg", b"picture")
    faults.fail("read", times=1)
    faults.delay("render", 30)
    with raises(Code.UNAVAILABLE):
        await faults.wrap(fake_storage).read(version, 100)
    source = await faults.wrap(fake_storage).read(version, 100)
    await faults.wrap(fake_renderer).render(source, [Specification(8, 8)])
    assert (fake_renderer.decoded, trio.current_time()) == ([b"picture"], 30)
