"""The library leaves its host as it found it, and prints nothing."""

import signal
import subprocess
import sys

import pytest

import thumbtrio
from tests.library.conftest import add_pictures
from tests.manual.pages import PROJECT
from tests.support import PATIENCE, eventually

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("call", ["sync", "watch"])]


def start_host(call, folder):
    command = [sys.executable, "-W", "error", "-m", "tests.library.host", call, folder]
    return subprocess.Popen(
        command, cwd=PROJECT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def ending_of(host):
    try:
        return host.communicate(timeout=PATIENCE)[0], host.returncode
    finally:
        host.kill()


def test_a_run_with_a_failure(call, photos):
    (photos / "bad.jpg").write_bytes(b"not a picture")
    assert ending_of(start_host(call, photos)) == ("", 0)
    status = thumbtrio.status(photos)
    assert (status.current, status.failed) == (2, 1)


def test_a_keyboard_interrupt(call, tmp_path):
    host = start_host(call, add_pictures(tmp_path, 1000))
    eventually(lambda: any(tmp_path.glob(".thumbs/16x16/*")) or host.poll() is not None)
    host.send_signal(signal.SIGINT)
    assert ending_of(host) == ("interrupted\n", 0)
    assert thumbtrio.status(tmp_path).pending
    assert not thumbtrio.sync(tmp_path).failures
    assert thumbtrio.status(tmp_path).current == 1000
